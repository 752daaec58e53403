"""An engine as a test uses it: each call plays one scenario in a worker."""

import os
import shutil
import tempfile
import warnings
import weakref
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, NoReturn, Self, TypeAlias

import hypothesis

from mtpcheck._internal.commands.own_scenarios import fit
from mtpcheck._internal.commands.own_scenarios.files import read_scenario_file
from mtpcheck._internal.commands.own_scenarios.law_run import judged_nothing
from mtpcheck._internal.commands.own_scenarios.parse import parse_scenario
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install.engines import find_engine
from mtpcheck._internal.install.worker_pool import DEFAULT_TIMEOUT, WorkerPool
from mtpcheck._internal.install.worker_process import RefusedError
from mtpcheck._internal.report.text import first_line, printable
from mtpcheck._internal.results.finding_names import has_name, name_of
from mtpcheck._internal.results.judgement import Judgement
from mtpcheck._internal.results.kernel_faults import ends_the_run
from mtpcheck._internal.results.replay import EngineChoice
from mtpcheck._internal.scenarios.batch import BatchScenario
from mtpcheck._internal.scenarios.capabilities import Capabilities
from mtpcheck._internal.scenarios.decoding import DecodingScenario
from mtpcheck._internal.scenarios.metadata import MetadataScenario
from mtpcheck._internal.scenarios.protocols import SCENARIO_TYPES
from mtpcheck._internal.scenarios.sampling import SamplingScenario
from mtpcheck._internal.search.judge import Judge
from mtpcheck._internal.testing.failures import failure_text
from mtpcheck._internal.testing.generation import Generation, generation_of
from mtpcheck._internal.testing.not_run import NotRunError

Scenario: TypeAlias = BatchScenario | MetadataScenario | DecodingScenario | SamplingScenario
_Path: TypeAlias = str | os.PathLike[str]


class Engine:
    """An engine in a worker process. It is imported on first use, and stays until `close`.

    The arguments mean what ENGINE, `--python`, `--model`, `--device`, `--engine-arg` and
    `--timeout` do in `mtpcheck run`.
    """

    def __init__(
        self,
        engine: _Path = "reference",
        *,
        python: _Path | None = None,
        model: _Path | None = None,
        device: str | None = None,
        engine_args: Mapping[str, Any] | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        python, model = (None if path is None else os.fspath(path) for path in (python, model))
        choice = EngineChoice(os.fspath(engine), python, model, device, dict(engine_args or {}))
        try:
            self._engine = found = find_engine(choice)
        except UsageError as error:
            raise NotRunError(printable(str(error))) from None
        scratch = Path(tempfile.mkdtemp(prefix="mtpcheck-"))
        self._pool = WorkerPool(found, scratch / "worker.log", timeout, preload=found.spec.laws)
        self._end = weakref.finalize(self, _end_workers, self._pool, scratch)

    def __repr__(self) -> str:
        return f"<Engine {self.name} at {self._engine.url or self._engine.package}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def name(self) -> str:
        """The kind of engine: "reference", "vllm", "fastdeploy", "server" or a backend's name."""
        return self._engine.spec.name

    def check(
        self,
        scenario: Scenario,
        *,
        law: Callable[[Generation], object] | None = None,
        ignore: Collection[str] = (),
        only: str | None = None,
    ) -> None:
        """Play a scenario, and raise an AssertionError if the engine breaks its built-in law.

        `law` is a further law of your own, which asserts what it likes of a `decoding` scenario.
        `ignore` names findings that are known. `only` names the one finding that fails the check,
        and the others are then warnings. If a finding that does not count ends the scenario early,
        the check has no verdict, and raises NotRunError.
        """
        __tracebackhide__ = True
        if law and not isinstance(scenario, DecodingScenario):
            raise TypeError("only a DecodingScenario has the steps and outputs that `law` takes")
        check, scenario = _law_of(scenario), self._prepared(scenario, fit.why_not_judgeable)
        judgement = self._judge(scenario, trace=law is not None)
        patterns = [ignore] if isinstance(ignore, str) else ignore
        findings = [f for f in judgement.findings if not any(has_name(f, p) for p in patterns)]
        failing = [f for f in findings if (has_name(f, only) if only else f.severity == "error")]
        if failing:
            raise AssertionError(failure_text(failing, scenario, self._pool))
        if judgement.cut_short:
            names = ", ".join(dict.fromkeys(repr(name_of(f)) for f in judgement.findings))
            self._not_run(check, f"it ended early on findings that do not count here: {names}")
        if judgement.doubts:
            self._not_run(check, judgement.doubts[0])
        for finding in findings:
            text = f"The scenario also shows {name_of(finding)!r}: {first_line(finding)}"
            warnings.warn(printable(text), stacklevel=2)
        if law and isinstance(scenario, DecodingScenario):
            self._apply(law, self._generation(scenario, judgement))
        elif judged_nothing(judgement):
            if hypothesis.currently_in_test_context():
                hypothesis.reject()  # A drawn request may be aborted before its first token.
            self._not_run(check, "it gave the law nothing to judge")

    def generate(self, scenario: DecodingScenario) -> Generation:
        """Play a scenario, and return its steps and outputs, whether or not they are right.

        If the engine crashes or stalls, this raises an AssertionError.
        """
        __tracebackhide__ = True
        if not isinstance(scenario, DecodingScenario):
            raise TypeError(f"generate takes a DecodingScenario, not {type(scenario).__name__}")
        scenario = self._prepared(scenario, fit.why_not_playable)
        return self._generation(scenario, self._judge(scenario, trace=True))

    def supports(self, scenario: Scenario) -> bool:
        """Say whether the engine has the scenario's law, and every feature that it uses."""
        law = _law_of(scenario)
        has_law = law in self._engine.spec.laws
        return has_law and not fit.why_not_judgeable(scenario, self._capabilities(law))

    def encode(self, text: str) -> tuple[int, ...]:
        """Return the tokens of a text. A tiny model has a token for each byte."""
        __tracebackhide__ = True
        return fit.encode(text, self._engine, self._capabilities("decoding").decoding.vocab_size)

    def load(self, path: _Path) -> Scenario:
        """Read a scenario file or a replay file, as `mtpcheck run --scenario` does."""
        __tracebackhide__ = True
        try:
            file = read_scenario_file(Path(path))
            scenario: Scenario = fit.scenario_for(file, self._engine, self._capabilities(file.law))
        except UsageError as error:
            raise ValueError(printable(str(error))) from None
        return scenario

    def close(self) -> None:
        """End the engine's processes."""
        self._end()

    def _not_run(self, law: str, reason: str) -> NoReturn:
        __tracebackhide__ = True
        raise NotRunError(printable(f"no verdict for {law} on {self.name}: {reason}")) from None

    def _capabilities(self, law: str) -> Capabilities:
        """The first call imports the engine, and the first for each law sets that law up."""
        __tracebackhide__ = True
        if not self._end.alive:
            self._not_run(law, "the engine has been closed")
        if law not in self._engine.spec.laws:
            self._not_run(law, "its adapter does not run this law")
        try:
            return self._pool.describe(law).capabilities
        except (RefusedError, UsageError) as error:
            self._not_run(law, str(error))

    def _prepared(self, scenario: Any, obstacle: Callable[[Any, Capabilities], str | None]) -> Any:
        """Hold a scenario to the limits of a file. This also turns its lists into tuples."""
        __tracebackhide__ = True
        law = _law_of(scenario)
        try:
            scenario = parse_scenario(type(scenario), asdict(scenario))
            fit.check_model_limits(scenario, self._engine, self._capabilities(law))
        except ValueError as error:
            raise ValueError(str(error)) from None  # without the frames of the parser
        if problem := obstacle(scenario, self._capabilities(law)):
            self._not_run(law, problem)
        return scenario

    def _judge(self, scenario: Scenario, trace: bool) -> Judgement:
        __tracebackhide__ = True
        law = _law_of(scenario)
        try:
            return Judge(self._pool, law, trace=trace).judge(scenario)
        except RefusedError as error:
            self._not_run(law, str(error))

    def _generation(self, scenario: DecodingScenario, judgement: Judgement) -> Generation:
        __tracebackhide__ = True
        if fatal := list(filter(ends_the_run, judgement.findings)):
            raise AssertionError(failure_text(fatal, scenario, self._pool))
        is_black_box = self._capabilities("decoding").decoding.black_box
        return generation_of(scenario, None if is_black_box else judgement.trace, judgement.outputs)

    def _apply(self, law: Callable[[Generation], object], generation: Generation) -> None:
        __tracebackhide__ = True
        try:
            if (returned := law(generation)) is not None:
                # `return a == b` would otherwise pass, whatever it returns.
                raise TypeError(
                    f"a law must assert, and return nothing; it returned {returned!r:.60}"
                )
        except AssertionError as error:
            error.add_note("\n  ".join([f"On {self.name}:", *generation.scenario.steps()]))
            raise
        except NotRunError as error:
            self._not_run("decoding", str(error))


def _law_of(scenario: object) -> str:
    for law, scenario_type in SCENARIO_TYPES.items():
        if type(scenario) is scenario_type:
            return law
    names = ", ".join(scenario_type.__name__ for scenario_type in SCENARIO_TYPES.values())
    raise TypeError(f"a scenario is one of {names}, and not {type(scenario).__name__}")


def _end_workers(pool: WorkerPool, scratch: Path) -> None:
    pool.close()
    shutil.rmtree(scratch, ignore_errors=True)
