"""Runs an engine on several tensor-parallel ranks, and holds them against each other and one rank.

    the worker, with the law --+--> rank 0 --+  the engine under test; each rank gets
    (it starts no engine, so   +--> rank 1 --+  every call, and their answers must agree
     that it can always fork)  +--> one rank    the oracle

Nothing here knows an engine: an adapter supplies `Ranks`. Start at `driver.py`.
"""
