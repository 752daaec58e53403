"""Compares a run with a revision (`--since`) or a baseline, so that only what is new fails it.

`../no_gate.py` has the steps at which a run consults its gate. `since.py` and `baseline.py` are the
two gates, and `baseline_update.py` writes a baseline. How one scenario's failures are compared is
in `search/gate/`.
"""
