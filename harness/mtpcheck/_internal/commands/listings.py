"""Adds function names and source to a run's line coverage, so that the report can show them.

The report cannot read the engine's files itself. To keep a result small, a function's source is
stored only if one of its lines was changed or did not run.
"""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from mtpcheck._internal.results.model import Run
from mtpcheck._internal.results.pictures import Listing
from mtpcheck._internal.search.patch.functions import read_functions

#: Lines outside functions share a listing if they are at most this far apart.
_MAX_DISTANCE = 4
#: A result stores no more lines of source than this. Later functions keep only their names.
_MAX_LINES = 30_000


def with_listings(run: Run, root: Path) -> Run:
    """Add the listings of the changed files first, and then those of the speculative code."""
    reader, gate = _ListingReader(root), run.gate
    if gate:
        patch = []
        for file in gate.patch:
            changed = {*file.reached, *file.unreached}
            patch.append(replace(file, listings=reader.read(file.path, changed, shown=changed)))
        gate = replace(gate, patch=tuple(patch))
    unreached = [
        replace(f, listings=reader.read(f.path, {*f.lines, *f.reached}, shown=set(f.lines)))
        for f in run.unreached
    ]
    return replace(run, gate=gate, unreached=unreached)


class _ListingReader:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._lines_left = _MAX_LINES

    def read(self, path: str, measured: set[int], shown: set[int]) -> tuple[Listing, ...]:
        """List the functions that have a `measured` line. Those with a `shown` line get source."""
        if not measured:
            return ()
        try:
            source, functions = read_functions(self._root / path)
        except (OSError, SyntaxError, ValueError, RecursionError):
            return ()  # The file was edited during the run. The report then has only line numbers.
        outside = measured.difference(*map(_line_numbers, functions))
        listings = []
        for listing in sorted(
            [*functions, *_in_groups(outside, len(source))], key=lambda f: f.first
        ):
            numbers = _line_numbers(listing)
            if not shown.isdisjoint(numbers) and len(numbers) <= self._lines_left:
                self._lines_left -= len(numbers)
                lines = source[listing.first - 1 : listing.last]
                listings.append(replace(listing, lines=tuple(lines)))
            elif not measured.isdisjoint(numbers):
                listings.append(listing)
        return tuple(listings)


def _line_numbers(listing: Listing) -> range:
    return range(listing.first, listing.last + 1)


def _in_groups(lines: Collection[int], file_length: int) -> list[Listing]:
    """Make a listing without a name for each group of neighbouring lines."""
    listings: list[Listing] = []
    for line in sorted(line for line in lines if line <= file_length):
        if listings and line <= listings[-1].last + _MAX_DISTANCE:
            listings[-1] = replace(listings[-1], last=line)
        else:
            listings.append(Listing("", line, line))
    return listings
