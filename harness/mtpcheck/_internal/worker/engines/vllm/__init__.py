"""The adapter for vLLM. It runs in the worker, under vLLM's own interpreter."""
