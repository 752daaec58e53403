"""Says whether an entry's top logprobs can be compared with those of another.

A server may key its top logprobs by text. Of two tokens with the same text it then lists one, so
the listed values are real, but some of the likeliest may be missing.
"""

from mtpcheck._internal.results.outputs import Logprob

#: The rank of a token whose top logprobs may have such a gap. Real ranks start at 1.
UNKNOWN_RANK = -1


def have_whole_tops(*entries: Logprob) -> bool:
    return all(entry.rank != UNKNOWN_RANK for entry in entries)
