"""Says which changed lines ran, and what kept scenarios out of the others."""

import ast
from collections.abc import Collection, Mapping
from pathlib import Path

from mtpcheck._internal.results.model import ChangedFile, UnreachedChange
from mtpcheck._internal.search.patch.changes import Patch
from mtpcheck._internal.search.patch.gaps import changed_file, shortened
from mtpcheck._internal.search.patch.kernel_coverage import kernel_coverage
from mtpcheck._internal.search.patch.routes import NEVER_CALLED, Hurdle, Source, Sources

Reached = Mapping[str, Collection[int]]


def patch_coverage(patch: Patch, reached: Reached) -> tuple[ChangedFile, ...]:
    """`reached` has the lines that ran in each file that had probes, by its absolute path."""
    files = [ChangedFile(path, unmeasured=reason) for path, reason in patch.unmeasured.items()]
    files += kernel_coverage(patch, reached)
    sources = Sources(reached)
    for path, lines in patch.lines.items():
        filename = str(patch.root / path)
        if filename not in reached:
            files.append(ChangedFile(path, unmeasured="no check ran the engine's code"))
            continue
        try:
            files.append(_coverage_of(path, sorted(lines), sources[filename], sources, reached))
        except (SyntaxError, ValueError, OSError, KeyError):
            files.append(ChangedFile(path, unmeasured="it was edited during the run"))
    return tuple(sorted(files, key=lambda file: file.path))


def _coverage_of(
    path: str, lines: list[int], source: Source, sources: Sources, reached: Reached
) -> ChangedFile:
    ran = {line for line in lines if source.probed_line(line) in reached[source.filename]}

    def gap_at(line: int) -> UnreachedChange:
        node = source.node_at(line)
        why = _why_unreached(source, node, sources, reached)
        return UnreachedChange(line, line, source.name_of(node), *why)

    file = changed_file(path, lines, [gap_at(line) for line in lines if line not in ran])
    if all(source.compiler_of(source.node_at(line)) for line in lines):
        return ChangedFile(path, unmeasured=file.gaps[0].guard)
    return file


def _why_unreached(
    source: Source, node: ast.AST, sources: Sources, reached: Reached
) -> tuple[str, int | None]:
    if compiler := source.compiler_of(node):
        return f"a function that @{compiler} compiles cannot be measured", None
    if not reached[source.filename]:
        return "the file was never imported", None
    hurdle = _first_not_passed(source, node, reached)
    if hurdle is None:
        return "the statement around it never evaluated it", None
    if hurdle.guard != NEVER_CALLED:
        return shortened(hurdle.guard), hurdle.line
    function = source.function_of(node)
    if function and function.lineno == hurdle.line:
        for caller, call in sources.call_sites(source, function):
            blocking = _first_not_passed(caller, call, reached)
            if blocking and blocking.test and blocking.guard != NEVER_CALLED:
                place = f"{Path(caller.filename).name}:{call.lineno}"
                return (
                    f"{NEVER_CALLED}; the guard at {place} is: {shortened(blocking.guard)}",
                    None,
                )
    return NEVER_CALLED, None


def _first_not_passed(source: Source, node: ast.AST, reached: Reached) -> Hurdle | None:
    ran = reached[source.filename]
    return next((hurdle for hurdle in source.route_to(node) if hurdle.passed_at not in ran), None)
