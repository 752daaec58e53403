"""The scenarios that users write, in files for `run --scenario` or in Python for their own tests.

`files` finds and reads the files, and `parse` checks one scenario against the format and its
limits. `fit` says whether an engine can play it, and `law_run` plays a law's files in a run.
"""
