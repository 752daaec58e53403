"""The `decoding` law for an engine that only takes whole requests, such as a server.

Start with `law`. A request's run alone is a weak oracle here, because it comes from the same
engine, and on a server it speculates too. So `own_logprobs` checks each output against itself,
`restarts` asks for a part of it again from a longer prompt, and `probes` checks that the engine
heeds its requests at all. `noise` keeps a 16-bit tolerance from hiding a bug.
"""

from mtpcheck._internal.worker.laws.decoding.black_box.law import BlackBoxDecodingLaw

__all__ = ["BlackBoxDecodingLaw"]
