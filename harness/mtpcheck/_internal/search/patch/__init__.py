"""Patch coverage: which changed lines of an engine ran, and how to reach the others.

Start with `changes.py`, which finds the changed lines. `routes.py` says what must happen for a line
to run. `steer.py` uses that to search for scenarios, and `coverage.py` to explain what is left.
`cpp_statements.py` and `kernel_coverage.py` do the same for interpreted C++, without steering.
"""
