"""`mtpcheck replay`: runs a stored scenario again, and says whether its finding is still there."""

import json
import re
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from mtpcheck._internal.commands.compare import CompareScenario, replay_comparison
from mtpcheck._internal.commands.engine_info import describe_engine
from mtpcheck._internal.commands.export import export_test
from mtpcheck._internal.commands.faults.definitions import inject, load_faults
from mtpcheck._internal.commands.replay_debug import DebuggedReplay, Debugging
from mtpcheck._internal.commands.replay_engine import is_gone, local_choice
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install.console import CONSOLE
from mtpcheck._internal.install.engines import Engine, find_engine
from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.install.worker_process import RefusedError
from mtpcheck._internal.report.progress import Progress
from mtpcheck._internal.report.terminal import render_replay
from mtpcheck._internal.report.text import printable
from mtpcheck._internal.results.judgement import Judgement
from mtpcheck._internal.results.kernel_faults import is_kernel_fault
from mtpcheck._internal.results.law_record import Failure
from mtpcheck._internal.results.model import CheckResult, Finding, Run
from mtpcheck._internal.results.records import from_json
from mtpcheck._internal.results.replay import EngineChoice, Origin, Replay, load_replay
from mtpcheck._internal.results.result_file import load_run
from mtpcheck._internal.scenarios.protocols import SCENARIO_TYPES, Scenario
from mtpcheck._internal.search.judge import Judge
from mtpcheck._internal.search.witnesses import key_of
from mtpcheck._internal.worker.engines.server.address import is_url

_NUMBER = re.compile(r"-?\b[\d,]+")


@dataclass(frozen=True, kw_only=True)
class ReplayRequest:
    """The arguments of `mtpcheck replay`. What is None is taken from the file."""

    file: Path
    engine: str | None
    against: str | None
    python: str | None
    model: str | None
    device: str | None
    timeout: float
    export: Path | None
    debugging: Debugging


@dataclass(frozen=True)
class Replayed:
    """The outcome of a replay."""

    #: Its only finding is the stored one, if that was reproduced.
    run: Run
    #: The other findings that the scenario showed.
    others: list[Finding]


def run_replay(request: ReplayRequest, progress: Progress) -> tuple[str, int]:
    """Run `mtpcheck replay`, and return the text to print and the exit status."""
    # This also validates the scenario, so that a bad file is refused before any engine is set up.
    replay = with_other_side(
        load_replay(request.file), request.against, request.model, progress.say
    )
    if is_url(replay.found_on.engine) and not request.engine:
        raise UsageError("the file is about a server; give its URL, as it will be sent your key")
    _check_debugging(request.debugging, replay, request.engine)
    origin = replay.origin or _origin_in_result(request.file)
    stored = replay.found_on
    stored = replace(
        stored, model=request.model or stored.model, device=request.device or stored.device
    )
    with tempfile.TemporaryDirectory() as scratch, CONSOLE.replaying():
        engine = request.engine
        if not engine and origin and origin.faults:
            progress.say(f"Injecting into a copy of the reference: {', '.join(origin.faults)}.")
            engine = _with_faults(origin.faults, Path(scratch))
        choice = local_choice(stored, origin, engine, request.python, progress.say)
        exported = request.export and export_test(replay, request.export, choice, origin)
        replayed = replay_on(
            find_engine(choice), replay, request.timeout, progress, request.debugging
        )
    text = render_replay(replay.finding, replayed.run, replayed.others, origin)
    if replayed.run.checks[0].verdict == "not-run" and choice.device not in (None, "cpu"):
        text += printable(f"\nIt was tried on {choice.device}. Add --device cpu to try a CPU.")
    if exported:
        text += printable(f"\n\n{exported}")
    return text, replayed.run.exit_status()


def _check_debugging(wanted: Debugging, replay: Replay, engine: str | None) -> None:
    if replay.finding.check == "compare" and (wanted.trace or wanted.pdb):
        raise UsageError(
            "--trace and --pdb are for the finding of a law, and this one is of compare, which "
            "runs two engines. A breakpoint() in either engine stops without them."
        )
    if wanted.pdb and engine and is_url(engine):
        raise UsageError(
            "--pdb cannot stop a server, as mtpcheck did not start its process. "
            "Give the server's checkout as ENGINE in place of its URL."
        )


def _origin_in_result(file: Path) -> Origin | None:
    """A replay file of an earlier release has no origin, but the result of its run may be there."""
    with suppress(UsageError):
        run = load_run(file.absolute().parent.parent / "result.json")
        if any(finding.replay == f"replays/{file.name}" for finding in run.findings):
            return Origin.of(run.engine)
    return None


def _with_faults(names: Sequence[str], root: Path) -> str:
    """Make a copy of the reference engine that has these faults, and return its root."""
    edits = [edit for fault in load_faults(names) for edit in fault.edits]
    inject(edits, find_engine(EngineChoice()).package, root)
    return str(root)


def scenario_of(replay: Replay) -> Any:
    """Parse and validate the scenario of a replay file."""
    law = replay.finding.check
    if law not in (*SCENARIO_TYPES, "compare"):
        raise UsageError(f"the replay file is for {law!r}, which is no law of this mtpcheck")
    try:
        json.dumps(replay.scenario, allow_nan=False)  # A NaN in the file is not the engine's bug.
        scenario_type = SCENARIO_TYPES.get(law, CompareScenario)
        return from_json(scenario_type, replay.scenario, "scenario")
    except ValueError as error:
        raise UsageError(f"the replay file's scenario is not valid: {error}") from None


def with_other_side(
    replay: Replay,
    against: str | None,
    model: str | None = None,
    say: Callable[[str], None] = lambda text: None,
) -> Replay:
    """Replace the second engine of a stored comparison with `against`, if that is given.

    A server is sent the user's API key, so its URL must come from the user, and never from a file.
    """
    scenario = scenario_of(replay)
    if not isinstance(scenario, CompareScenario):
        if against:
            raise UsageError("--against is for a finding of compare")
        return replay
    if is_url(scenario.against.engine) and not against:
        raise UsageError("the file compares with a server; give its URL as --against")
    stored = scenario.against
    if not against and is_gone(stored.engine):
        raise UsageError(
            f"the file compares with {stored.engine}, which does not exist here. "
            "Name a copy of that engine with --against."
        )
    if stored.model and model:  # Both engines must have the same weights.
        stored = replace(stored, model=model)
    other = local_choice(stored, None, against or stored.engine, None, say)
    return replace(replay, scenario={**replay.scenario, "against": asdict(other)})


def replay_on(
    engine: Engine,
    replay: Replay,
    timeout: float,
    progress: Progress,
    debugging: Debugging | None = None,
) -> Replayed:
    """Play a replay file's scenario on an engine."""
    scenario = scenario_of(replay)
    if isinstance(scenario, CompareScenario):
        replayed = _replay_compare(engine, replay.finding, scenario, timeout, progress)
    else:
        replayed = _replay_law(engine, replay.finding, scenario, timeout, progress, debugging)
    (result,) = replayed.run.checks
    unknown = _unknown_keys(replay.scenario, asdict(scenario))
    if result.verdict == "pass" and unknown:
        reason = f"it was not reproduced, but this mtpcheck does not know {', '.join(unknown)}"
        replayed.run.checks = [replace(result, verdict="inconclusive", reason=reason)]
    return replayed


def _unknown_keys(stored: Any, parsed: Any, place: str = "scenario") -> list[str]:
    """List the keys that are switched on in a stored scenario, but that parsing dropped.

    They come from a later release or from a typo. Either way, the scenario was not played in full.
    """
    if isinstance(stored, dict) and isinstance(parsed, dict):
        inner = [(f"{place}.{key}", value, parsed.get(key)) for key, value in stored.items()]
    elif isinstance(stored, list | tuple) and isinstance(parsed, list | tuple):
        inner = [(f"{place}[{n}]", old, parsed[n]) for n, old in enumerate(stored)]
    else:
        return [place] if stored and parsed is None else []
    return [key for path, old, new in inner for key in _unknown_keys(old, new, path)]


def _replay_law(
    engine: Engine,
    stored: Finding,
    scenario: Any,
    timeout: float,
    progress: Progress,
    debugging: Debugging | None,
) -> Replayed:
    law = stored.check
    with (
        tempfile.TemporaryDirectory() as scratch,
        WorkerPool(
            engine, Path(scratch, "worker.log"), timeout, progress.tick, preload=[law]
        ) as pool,
    ):
        try:
            progress.stage(f"importing {engine.spec.package} under {engine.python}")
            if law not in engine.spec.laws:
                raise RefusedError(f"the {engine.spec.name} adapter does not run {law}")
            pool.start()
            progress.say(f"imported {pool.imported}")
            if debugging:
                is_stored = partial(_is_same, stored=stored)
                judgement = DebuggedReplay(pool, stored, scenario, is_stored, debugging).judge()
            else:
                judgement = Judge(pool, law).judge(scenario)
        except RefusedError as error:
            return Replayed(Run([CheckResult(law, "not-run", str(error))]), [])
        finally:
            progress.clear()
    replayed = outcome_of_replay(stored, scenario, judgement)
    replayed.run.engine = describe_engine(pool)
    return replayed


def _replay_compare(
    engine: Engine, stored: Finding, scenario: CompareScenario, timeout: float, progress: Progress
) -> Replayed:
    with tempfile.TemporaryDirectory() as scratch:
        try:
            comparison = replay_comparison(
                engine, scenario, Path(scratch, "log"), timeout, progress
            )
        finally:
            progress.clear()
    certain = [f for f in comparison.findings if all(note.label != "unsure" for note in f.notes)]
    reproduced = [replace(f, severity="error") for f in certain if key_of(f) == key_of(stored)]
    others = [f for f in comparison.findings if key_of(f) != key_of(stored) or not reproduced]
    result = replace(comparison.result, verdict="fail") if reproduced else comparison.result
    if result.verdict == "fail" and not reproduced:
        result = replace(result, verdict="inconclusive", reason="another failure may hide this one")
    return Replayed(Run([result], reproduced[:1]), others)


def outcome_of_replay(stored: Finding, scenario: Scenario, judgement: Judgement) -> Replayed:
    """Decide whether a law's judgement reproduces the stored finding.

    Another bug in the same scenario does not fail the replay. If that bug may hide the stored one,
    the replay has no verdict.
    """
    steps = tuple(scenario.steps())
    reproduced = [replace(f, steps=steps) for f in judgement.findings if _is_same(f, stored)]
    others = [f for f in judgement.findings if not _is_same(f, stored)]
    result = CheckResult(stored.check, "fail" if reproduced else "pass", cases=1)
    if not reproduced and judgement.cut_short:
        reason = "another failure left a part of the scenario unjudged, and may hide this one"
        result = replace(result, verdict="inconclusive", reason=reason)
    # A replay only asks whether the finding is still there, so a warning fails it too.
    return Replayed(Run([result], [replace(f, severity="error") for f in reproduced[:1]]), others)


def _is_same(finding: Finding, stored: Finding) -> bool:
    """A kernel's fault that ends nothing must not pass for gone because its line was reworded."""
    if key_of(finding) == key_of(stored):
        return True
    if not is_kernel_fault(stored) or (finding.rule, finding.path) != (stored.rule, stored.path):
        return False
    problems = {_NUMBER.sub("", f.message.partition("\n")[0]) for f in (finding, stored)}
    return len(problems) == 1 or Failure.of(finding).is_like(Failure.of(stored))
