"""Runs pdb in a worker, on the terminal or the pipes of the main process.

Start at `stops.py`, which decides when to stop. `prompt.py` adapts pdb, `streams.py` connects it to
the user, and `journal.py` records the steps that `replay --trace` prints for the laws other than
`decoding`. The main process's side is `install/console.py`.
"""
