"""Tells a law's new failures from those that are known, one scenario at a time.

Start at `law_gate.py`. It holds each judgement against the known bugs of `known_bugs.py`, and
against the same scenario's earlier outcome, as `worse.py` compares them. `recheck.py` then says
what became of each known bug. `acceptance.py` compares how many drafts are accepted.
"""
