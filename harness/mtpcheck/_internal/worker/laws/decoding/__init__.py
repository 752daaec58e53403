"""The `decoding` law: a request's output depends on that request alone.

`serve` runs a scenario's requests together, and `expected` runs each request alone on a plain
engine. `tokens` and `outputs` compare the two, and `slots` checks the KV slots. `acceptance` and
`drafts` look for the bugs that leave the tokens right. Start with `law`. `black_box` is the law for
an engine that only takes whole requests, and `measure` measures acceptance and speed.
"""
