"""Finds or installs the engine that the user names, and runs its worker processes.

`engines.py` resolves an ENGINE argument, with `environments.py`, `sources.py` and `checkpoints.py`
filling the cache. `worker_pool.py` is where to start reading about workers: it imports the engine
once, forks workers from that process, and sends them requests.
"""
