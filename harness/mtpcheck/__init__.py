"""Finds multi-token prediction bugs in LLM inference engines.

The command line, the file formats, the pytest plugin, `mtpcheck.api` and `mtpcheck.guard` are the
public interface. Every module whose name starts with an underscore is private, and may change in
any release.
"""

__all__ = ["__version__"]
__version__ = "0.1.0"
