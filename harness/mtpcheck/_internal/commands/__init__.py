"""Each command from its start to its end, without the parsing of its arguments.

Start at `run.py`, which scans an engine's source, runs its laws and compares it with the reference.
`run_folder.py` writes what any command has found. The larger commands are subpackages.
"""
