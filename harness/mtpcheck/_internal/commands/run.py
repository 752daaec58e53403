"""`mtpcheck run`: every selected check on one engine, compared with a revision or a baseline."""

from dataclasses import replace
from pathlib import Path

from mtpcheck._internal.commands.gate.baseline import BaselineGate
from mtpcheck._internal.commands.gate.baseline_update import BaselineUpdate
from mtpcheck._internal.commands.gate.since import SinceGate
from mtpcheck._internal.commands.no_gate import NoGate
from mtpcheck._internal.commands.plan import Plan, check_selection
from mtpcheck._internal.commands.run_folder import RunFolder
from mtpcheck._internal.commands.runner import Runner
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install.engines import Engine
from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.report.progress import Progress
from mtpcheck._internal.results.model import Run
from mtpcheck._internal.static.settings import find_settings


def run_engine(
    engine: Engine,
    plan: Plan,
    folder: RunFolder,
    progress: Progress,
    pool: WorkerPool | None = None,
) -> Run:
    """Run the checks. Whenever the run is stopped, the folder holds all that is known so far.

    If the caller gives a `pool`, it stays open, so that the next run need not import the engine.
    """
    return Runner(engine, plan, folder, progress, _gate_for(engine, plan, progress), pool).run()


def run_into(
    engine: Engine, plan: Plan, out: Path | None, progress: Progress
) -> tuple[Run, RunFolder]:
    """Like `run_engine`, but a bad revision or baseline is refused before `out` is touched."""
    check_selection(plan)
    gate = _gate_for(engine, plan, progress)
    with RunFolder(out) as folder:
        return Runner(engine, plan, folder, progress, gate).run(), folder


def _gate_for(engine: Engine, plan: Plan, progress: Progress) -> NoGate:
    if plan.baseline is None and not engine.url:
        plan = replace(plan, baseline=find_settings(engine.package).baseline)
    if plan.baseline is None and plan.update_baseline:
        raise UsageError(
            "--update-baseline needs --baseline FILE, or 'baseline' in [tool.mtpcheck]"
        )
    if plan.since is not None:
        return SinceGate(engine, plan, plan.since, progress)
    if plan.baseline is None:
        return NoGate()
    if plan.update_baseline:
        return BaselineUpdate(engine, plan, plan.baseline, progress)
    return BaselineGate(engine, plan, plan.baseline)
