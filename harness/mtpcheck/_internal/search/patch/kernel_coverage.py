"""Says which changed lines of interpreted C++ ran, and what kept scenarios out of the others."""

from collections.abc import Collection, Mapping, Sequence

from mtpcheck._internal.install.kernel_lines import (
    KernelFunction,
    KernelStatement,
    kernel_functions,
)
from mtpcheck._internal.results.model import ChangedFile, UnreachedChange
from mtpcheck._internal.search.patch.changes import Patch
from mtpcheck._internal.search.patch.cpp_statements import OUTSIDE_FUNCTIONS, cpp_scopes_of
from mtpcheck._internal.search.patch.gaps import changed_file, shortened
from mtpcheck._internal.search.patch.routes import NEVER_CALLED

_NOTHING_RAN = "nothing in the file ran: its operators were never called, or have stand-ins"
_NO_FUNCTION = "a line outside any function cannot be measured"
_IN_A_LAMBDA = "a line inside a lambda or a macro's block cannot be measured"
_NO_STATEMENT = "it is a line for the preprocessor, or one that the preprocessor leaves out"

#: Why a line did not run, and the line that decides it.
_Reason = tuple[str, int | None]


def kernel_coverage(patch: Patch, reached: Mapping[str, Collection[int]]) -> list[ChangedFile]:
    """Only the files in which something ran are given to the parser."""
    ran = {path: reached.get(str(patch.root / path), ()) for path in patch.kernel_lines}
    functions = kernel_functions(patch.root, patch.kernel_folders, filter(ran.get, ran))
    files = []
    for path, lines in patch.kernel_lines.items():
        if ran[path] and path not in functions:
            files.append(ChangedFile(path, unmeasured="the C++ parser stopped on it"))
            continue
        try:
            names = _function_names(patch, path)
        except (OSError, KeyError):
            files.append(ChangedFile(path, unmeasured="it was edited during the run"))
            continue
        missed = [
            UnreachedChange(line, line, names[line], *reason)
            for line in sorted(lines)
            if (reason := _why_unreached(line, names[line], functions.get(path, ()), ran[path]))
        ]
        if [gap.guard for gap in missed] == [_NO_FUNCTION] * len(lines):
            files.append(ChangedFile(path, unmeasured="only lines outside its functions changed"))
        else:
            files.append(changed_file(path, sorted(lines), missed))
    return files


def _function_names(patch: Patch, path: str) -> dict[int, str]:
    """Return the name of the function that holds each changed line."""
    names = {
        line: name.rstrip("'")
        for name, scope in cpp_scopes_of(patch.root / path).items()
        for statement in scope
        for line in statement.lines
    }
    return {line: names[line] for line in patch.kernel_lines[path]}


def _why_unreached(
    line: int, name: str, functions: Sequence[KernelFunction], ran: Collection[int]
) -> _Reason | None:
    """Return None if the line ran."""
    function = next((f for f in functions if f.first <= line <= f.last), None)
    if function and line in function.hidden and any(own in ran for own in function.lines):
        return _IN_A_LAMBDA, None
    if line in ran:
        return None
    if function is None and name == OUTSIDE_FUNCTIONS:
        return _NO_FUNCTION, None
    if not ran:
        return _NOTHING_RAN, None
    if function is None or not any(own in ran for own in function.lines):
        return NEVER_CALLED, None
    statements = function.statements
    owners = [s for s in statements if line in s.lines] + [s for s in statements if line in s.leads]
    return _first_guard_not_passed(owners[0], function, ran) if owners else (_NO_STATEMENT, None)


def _first_guard_not_passed(
    statement: KernelStatement, function: KernelFunction, ran: Collection[int]
) -> _Reason | None:
    if statement.lines[0] in ran:
        return None
    while statement.after is not None:
        earlier = function.statements[statement.after]
        if earlier.lines[0] in ran:
            return shortened(statement.guard), earlier.lines[0]
        statement = earlier
    return NEVER_CALLED, None
