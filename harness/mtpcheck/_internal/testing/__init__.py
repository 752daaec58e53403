"""The code behind `mtpcheck.testing`. Start with `engine`.

`generation` has what a user's own law is given, `failures` words a failed check, and `strategies`
draws scenarios for an engine. The fixtures are in `pytest_plugin/fixtures.py`.
"""
