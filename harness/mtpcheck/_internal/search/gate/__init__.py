"""Tells a law's new failures from those that are known, one scenario at a time.

`recording.py` runs a law on the earlier engine, and `gated_search.py` on the changed one.
`law_gate.py` holds each judgement against the known bugs of `known_bugs.py`, and
against the same scenario's earlier outcome, as `worse.py` compares them. `recheck.py` then says
what became of each known bug. `acceptance.py` compares how many drafts are accepted.
"""
