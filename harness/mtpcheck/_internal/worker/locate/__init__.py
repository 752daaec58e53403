"""Gathers evidence of where a finding's fault is. `search/locate/` weighs it.

Start at `investigation`, which plays a failing scenario beside its twins. `execution` records what
each of them runs, `request_state` reads and compares a request's state, `writes` finds the
line that wrote it, and `reversion` runs functions as they were at an earlier revision.
"""
