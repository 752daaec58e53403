"""The `decoding` law: a request's output depends on that request alone.

`serve` runs a scenario's requests together, and `expected` runs each request alone on a plain
engine. `outputs` compares their tokens and logprobs. `drafts` and `prefill_drafts` check the
drafts, whose bugs leave the tokens right. Start with `law`. `black_box` is the law for an engine
that only takes whole requests, and `measure` measures acceptance and speed.
"""
