"""The exception of a test that has neither passed nor found a bug."""


class NotRunError(Exception):
    """The engine did not start, or could not play or judge a scenario. The message says why."""
