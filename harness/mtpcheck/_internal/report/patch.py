"""Words a run's patch coverage: how many changed lines ran, and why the others did not."""

from collections.abc import Callable, Sequence

from mtpcheck._internal.report.text import count
from mtpcheck._internal.results.model import ChangedFile, Run, UnreachedChange


def patch_tally(run: Run) -> str | None:
    """Say how many of the changed lines ran. A run without a revision has no patch."""
    if run.gate is None or not (run.gate.since or run.gate.patch):
        return None
    has_run_engine = run.engine is not None and run.engine.device is not None
    if not run.gate.patch and (run.interrupted or not has_run_engine):
        return (
            f"not measured, as the {'run was stopped' if run.interrupted else 'engine did not run'}"
        )
    measured = [file for file in run.gate.patch if not file.unmeasured]
    reached = sum(len(file.reached) for file in measured)
    total = reached + sum(len(file.unreached) for file in measured)
    parts = []
    if total:
        parts.append(
            f"{reached:,} of {count(total, 'changed line')} ran ({100 * reached // total}%)"
        )
    if unmeasured := len(run.gate.patch) - len(measured):
        parts.append(f"{count(unmeasured, 'changed file')} could not be measured")
    return "; ".join(parts) or "no changed line of code was found in the engine"


def gaps_of(run: Run) -> list[tuple[str, UnreachedChange]]:
    """The groups of changed lines that did not run, each with the path of its file."""
    return [(file.path, gap) for file in _files(run) if not file.unmeasured for gap in file.gaps]


def unmeasured_of(run: Run) -> list[ChangedFile]:
    return [file for file in _files(run) if file.unmeasured]


def gap_location(path: str, gap: UnreachedChange) -> str:
    return f"{path}:{gap.first}" if gap.first == gap.last else f"{path}:{gap.first}-{gap.last}"


def gap_text(gap: UnreachedChange, quote: Callable[[str], str] = str) -> str:
    """What follows a gap's location: its function and its guard. `quote` makes them safe."""
    text = f" in {quote(gap.function)}" if gap.function else ""
    if gap.guard and gap.guard_line:
        return f"{text}, guarded at line {gap.guard_line}: {quote(gap.guard)}"
    return f"{text}: {quote(gap.guard)}" if gap.guard else text


def _files(run: Run) -> Sequence[ChangedFile]:
    return run.gate.patch if run.gate else ()
