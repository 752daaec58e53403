"""The exception for a user's mistake, as opposed to a finding or a bug in mtpcheck."""


class UsageError(Exception):
    """Bad usage or input. The command line prints the message alone, and exits with status 2."""
