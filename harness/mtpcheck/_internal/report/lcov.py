"""Writes line coverage as an LCOV tracefile, for Codecov and for editors."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from mtpcheck._internal.results.model import Run


def render_lcov(runs: Sequence[Run]) -> str:
    """Cover the speculative code and the changed lines. Return "" if no line was measured.

    Paths start from the top of the repository. A line's count is the number of runs that reached
    it, because probes record only whether a line ran.
    """
    counts: dict[str, dict[int, int]] = defaultdict(lambda: defaultdict(int))
    for run in runs:
        folder = PurePosixPath(run.engine.folder if run.engine else "")
        for (path, line), ran in dict(_measured_lines(run)).items():
            counts[str(folder / path)][line] += ran
    records = []
    for path, lines in sorted(counts.items()):
        if path.isprintable():  # The format has no way to escape a line break.
            records += ["TN:", f"SF:{path}"]
            records += [f"DA:{line},{count}" for line, count in sorted(lines.items())]
            records += [f"LF:{len(lines)}", f"LH:{sum(map(bool, lines.values()))}", "end_of_record"]
    return "".join(f"{record}\n" for record in records)


def _measured_lines(run: Run) -> Iterator[tuple[tuple[str, int], bool]]:
    for file in run.unreached:
        # A result of an earlier release lists only the lines that did not run.
        if len(file.lines) + len(file.reached) == file.total:
            yield from (((file.path, line), False) for line in file.lines)
            yield from (((file.path, line), True) for line in file.reached)
    for changed in run.gate.patch if run.gate else ():
        yield from (((changed.path, line), False) for line in changed.unreached)
        yield from (((changed.path, line), True) for line in changed.reached)
