"""Finds multi-token prediction bugs in LLM inference engines.

The public interface is the command line, the file formats, the pytest plugin and three modules:
`mtpcheck.testing` is for writing tests of an engine, `mtpcheck.api` adds support for another
engine, and `mtpcheck.guard` checks attention metadata in an engine's own tests. Everything under
`mtpcheck._internal` is private, and may change in any release.
To read the code, start at `_internal/cli/main.py`.
"""

__all__ = ["__version__"]
__version__ = "0.1.0"
