"""Tells a law's new failures from those that are known, one scenario at a time.

`recording.py` runs a law on the earlier engine, and `gated_search.py` on the changed one.
`law_gate.py` compares each judgement with the bugs of `known_bugs.py`, and, through `worse.py`,
with the same scenario's earlier outcome. `recheck.py` then says what became of each known bug.
`acceptance.py` compares how many drafts are accepted.
"""
