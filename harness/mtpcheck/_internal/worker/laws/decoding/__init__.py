"""The `decoding` law: a request's output depends on the request alone."""
