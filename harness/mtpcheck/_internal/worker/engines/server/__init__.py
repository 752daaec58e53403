"""The adapter for a running OpenAI-compatible server."""
