"""The adapters, which let a law drive an engine's own code, and the protocol that they follow.

Start at `protocol.py`. Everything particular to an engine is in that engine's folder: its `spec.py`
has its names and installation, its `backend.py` makes its drivers, and its `dialect.py` describes
its server. `registry.py` lists the engines. `plugin.py` adapts a backend that is written against
the public `mtpcheck.api`.
"""
