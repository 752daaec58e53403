"""All that runs under the engine's own Python, where mtpcheck's dependencies are not installed.

The code here must run on Python 3.10. It imports only the standard library, NumPy, the plain data
in `scenarios` and `results`, and the engine. Start at `handlers.py`, which has a method for each
request: it hands a scenario to one of the `laws`, which drives an adapter from `engines`.
"""
