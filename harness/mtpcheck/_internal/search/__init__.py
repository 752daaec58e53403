"""Decides which scenarios a law plays, and what their judgements add up to.

This runs in the main process, and knows an engine only by its `Capabilities`. Start at
`law_run.py`, which leads from the plan through `search.py` to `verdict.py`. `judge.py` is the one
place where a scenario is sent to a worker.
"""
