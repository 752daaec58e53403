"""Runs the checks over some modules."""

import time
from collections.abc import Callable, Sequence

from mtpcheck._internal.static.index.entities import Module
from mtpcheck._internal.static.infer.program import Program
from mtpcheck._internal.static.rules.aliasing.check import AliasingCheck
from mtpcheck._internal.static.rules.calls.check import CallsCheck
from mtpcheck._internal.static.rules.init.check import InitCheck
from mtpcheck._internal.static.rules.outcome import Outcome


def check_modules(
    program: Program,
    modules: list[Module],
    checks: Sequence[str],
    record: Callable[[str], bool] | None,
) -> Outcome:
    """Run some checks by name. Only `aliasing` visits the modules that are not selected.

    `record` selects, by name, the callees whose calls are listed in the outcome.
    """
    outcome = Outcome()
    checkers = {
        "calls": CallsCheck(program, outcome, record).check,
        "aliasing": AliasingCheck(program, outcome).check,
        "init": InitCheck(program, outcome).check,
    }
    selected = [module for module in modules if module.path in program.index.layout.selected]
    for name in checks:
        started = time.perf_counter()
        for module in modules if name == "aliasing" else selected:
            try:
                checkers[name](module)
            except RecursionError:
                outcome.skipped.append((name, module.path, f"is too deeply nested for '{name}'"))
            except Exception as error:  # a bug of ours must not stop the other files' checks
                reason = f"stopped '{name}' with a fault in mtpcheck: {error!r}"
                outcome.skipped.append((name, module.path, reason))
        outcome.seconds[name] = time.perf_counter() - started
    return outcome
