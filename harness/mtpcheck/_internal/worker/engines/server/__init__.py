"""The adapter for a running OpenAI-compatible server.

Start with `backend`, which presents the server as an engine that takes whole requests. The
server's `Dialect` writes each request, and `replies` reads the answer. `client` does the HTTP, and
`redaction` keeps the API key out of its messages. `tolerance` decides how far logprobs may differ,
and `address` validates the URL and settings that the user gave.
"""
