"""The error for a user's mistake."""


class UsageError(Exception):
    """Bad usage or input. The command line prints the message alone, and exits with status 2."""
