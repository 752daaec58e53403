"""Everything here is private, and may change in any release.

`docs/architecture.md` has the layers, and the way of one scenario through them. To follow a run in
the code, start at `commands/run.py`.
"""
