"""What a worker does for each command. Arguments and results are plain JSON data."""

import importlib
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from mtpcheck._internal.results.evidence import Reversion, Target, TwinOutcome
from mtpcheck._internal.results.judgement import Judgement
from mtpcheck._internal.results.law_record import digest
from mtpcheck._internal.results.model import Note
from mtpcheck._internal.results.records import from_json
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Settings
from mtpcheck._internal.scenarios.protocols import SCENARIO_TYPES
from mtpcheck._internal.worker import line_coverage
from mtpcheck._internal.worker.engine_import import load_backend
from mtpcheck._internal.worker.engines.definitions import defines, files_defining
from mtpcheck._internal.worker.engines.generation import DecodingDriver, DraftOracle
from mtpcheck._internal.worker.engines.model_choice import ModelChooser
from mtpcheck._internal.worker.engines.protocol import Options, UnsupportedError
from mtpcheck._internal.worker.laws.base import Law
from mtpcheck._internal.worker.laws.batch.law import BatchLaw
from mtpcheck._internal.worker.laws.decoding.black_box import BlackBoxDecodingLaw
from mtpcheck._internal.worker.laws.decoding.law import DecodingLaw
from mtpcheck._internal.worker.laws.decoding.measure import measure
from mtpcheck._internal.worker.laws.decoding.serve import StalledError, serve
from mtpcheck._internal.worker.laws.engine_package import EnginePackage, kernel_finding
from mtpcheck._internal.worker.laws.global_seeds import seed_global_generators
from mtpcheck._internal.worker.laws.metadata.law import MetadataLaw
from mtpcheck._internal.worker.laws.sampling.law import SamplingLaw
from mtpcheck._internal.worker.locate.investigation import Investigation, Twin
from mtpcheck._internal.worker.locate.reversion import reverted
from mtpcheck._internal.worker.ranks.driver import RanksDriver
from mtpcheck._internal.worker.ranks.law import RanksLaw
from mtpcheck._internal.worker.shared_cache import SharedCache
from mtpcheck._internal.worker.trace import TRACE


def _options_from(data: Mapping[str, Any]) -> Options:
    return Options(**{**data, "shared_folder": Path(data["shared_folder"])})


class Handlers:
    """One imported engine, and the laws that have been set up on it in this process."""

    def __init__(
        self,
        backend: str,
        package: str | None,
        plugin: str | None,
        options: dict[str, Any],
        preload: list[str],
        changed_files: Sequence[str] = (),
    ) -> None:
        """Import the engine, and also what the laws in `preload` will need of it."""
        line_coverage.cover_changes(changed_files)
        chosen = _options_from(options)
        folder = Path(package) if package else None
        self._backend = load_backend(backend, folder, Path(plugin) if plugin else None, chosen)
        self._package = folder and Path(importlib.import_module(folder.name).__path__[0])
        self._engine_package = EnginePackage(self._package)
        self._covered_files, self._names_not_found = self._speculative_files()
        line_coverage.cover(self._covered_files)
        self._cache_folder = Path(tempfile.mkdtemp(dir=chosen.shared_folder))
        self._laws: dict[str, Law] = {}
        self._setup_doubts: dict[str, set[str]] = {}
        self._preload_errors: dict[str, BaseException] = {}
        for law in preload:
            try:
                self._backend.preload(law)
            except (Exception, SystemExit) as error:  # The other laws may still run.
                self._preload_errors[law] = error

    def describe_engine(self) -> dict[str, Any]:
        names = ("version", "device", "runner", "weights", "stand_ins")
        facts = {name: getattr(self._backend, name) for name in names}
        facts["imported"] = self._package and str(self._package.resolve())
        return {"facts": facts, "files": self._covered_files}

    def choose_model(self, options: dict[str, Any]) -> dict[str, Any]:
        """Give a new fork another model than that of the first process, and describe it."""
        if isinstance(self._backend, ModelChooser):
            self._backend.choose_model(_options_from(options))
        else:
            self._backend = type(self._backend)(_options_from(options))
        self._preload_errors.clear()
        self._cache_folder /= digest(options)
        self._cache_folder.mkdir(exist_ok=True)
        return self.describe_engine()

    def registered_models(self) -> list[dict[str, Any]]:
        if not isinstance(self._backend, ModelChooser):
            return []
        return list(map(asdict, self._backend.registered_models()))

    def set_up(self, law: str) -> None:
        """Make a law ready to judge scenarios."""
        makers: Mapping[str, Callable[[], Law]] = {
            "batch": lambda: BatchLaw(self._backend.batch(), self._engine_package),
            "metadata": lambda: MetadataLaw(self._backend.metadata(), self._engine_package),
            "decoding": self._make_decoding_law,
            "sampling": lambda: SamplingLaw(self._backend.sampling()),
        }
        try:
            self._laws[law] = makers[law]()
        except (Exception, SystemExit):
            # A second import may fail on what the first left behind, so the first has the cause.
            if law in self._preload_errors:
                raise self._preload_errors[law] from None
            raise
        self._setup_doubts[law] = set(TRACE.doubts)

    def describe_law(self, law: str) -> dict[str, Any]:
        """Return the law's section of the engine's capabilities, and the coverage to aim for."""
        ready = self._laws[law]
        coverage = ready.coverage()
        if names := ", ".join(self._names_not_found):
            note = Note("line coverage", f"no file defines {names}, so some code may be left out")
            coverage = replace(coverage, notes=[*coverage.notes, note])
        return {"capabilities": {law: asdict(ready.capabilities)}, "coverage": asdict(coverage)}

    def judge(self, law: str, scenario: dict[str, Any], trace: bool = False) -> dict[str, Any]:
        """Judge a scenario. With `trace`, its steps come back even if it passes."""
        judgement = self._play(law, from_json(SCENARIO_TYPES[law], scenario))
        judgement.doubts = self._doubts(law)
        if not (trace or judgement.findings):
            judgement.trace = None
        if not trace:
            judgement.outputs = {}
        return {**asdict(judgement), "conditions": dict(TRACE.conditions)}

    def investigate(
        self, law: str, scenario: dict[str, Any], target: dict[str, Any], twins: dict[str, Any]
    ) -> dict[str, Any]:
        """Return the `Evidence` from a failing scenario and its twins, which have labels."""
        parsed = {label: Twin(from_json(SCENARIO_TYPES[law], s)) for label, s in twins.items()}
        return asdict(self._investigation(law, scenario, target).evidence(parsed))

    def begin_reverting(self, law: str, scenario: dict[str, Any], target: dict[str, Any]) -> None:
        """Choose the failure for the next two commands. They leave this worker unfit to judge."""
        if law == "decoding" and isinstance(self._decoding, RanksDriver):
            raise UnsupportedError("the engine's code runs in other processes")
        self._failure = self._investigation(law, scenario, target)

    def play_reverted(self, reversion: dict[str, Any]) -> TwinOutcome:
        return self._failure.outcome(self._reverted_twin(reversion))

    def compare_with_reverted(self, reversion: dict[str, Any]) -> dict[str, Any]:
        return asdict(self._failure.evidence({"": self._reverted_twin(reversion)}))

    def generate(self, scenario: dict[str, Any]) -> dict[str, Any]:
        """Return each request's output and steps without judging them, or the engine's crash."""
        parsed = from_json(DecodingScenario, scenario)
        self._backend.forget_earlier_scenarios()
        try:
            served = serve(self._decoding, parsed.settings, parsed.named())
        except StalledError as error:
            return {"crash": asdict(error.finding("compare")), "doubts": self._doubts("decoding")}
        except Exception as error:
            crash = self._engine_package.crash_finding("compare", error)
            return {"crash": asdict(crash), "doubts": self._doubts("decoding")}
        steps = [request_step for step in served.steps for request_step in step.request_steps]
        answers = [
            {
                "output": asdict(output),
                "request_steps": [asdict(step) for step in steps if step.request == name],
            }
            for name, output in served.outputs.items()
        ]
        return {"answers": answers, "doubts": self._doubts("decoding")}

    def draft_logit_margin(
        self, settings: dict[str, Any], tokens: list[int], drafts: list[int]
    ) -> float | None:
        """Return the drafter's best logit minus its second best, if the driver can compute them."""
        if not isinstance(self._decoding, DraftOracle):
            return None
        logits = self._decoding.clean_draft_logits(from_json(Settings, settings), tokens, drafts)
        second, best = sorted(logits[-1].tolist())[-2:]
        return float(best - second)

    def measure(self, repeats: int) -> dict[str, Any]:
        return asdict(measure(self._decoding, repeats))

    def _play(self, law: str, scenario: Any) -> Judgement:
        seed_global_generators(scenario)
        self._backend.forget_earlier_scenarios()
        try:
            judgement = self._laws[law].judge(scenario)
        except Exception as error:
            judgement = Judgement([self._engine_package.crash_finding(law, error)], cut_short=True)
        judgement.findings += [kernel_finding(law, fault) for fault in TRACE.faults.values()]
        judgement.findings += TRACE.findings
        return judgement

    def _investigation(
        self, law: str, scenario: dict[str, Any], target: dict[str, Any]
    ) -> Investigation:
        def play_afresh(played: Any) -> Judgement:
            TRACE.take()
            return self._play(law, played)

        if self._package is None:
            raise UnsupportedError("a server shows no source")
        parsed = from_json(SCENARIO_TYPES[law], scenario)
        return Investigation(self._package, play_afresh, parsed, from_json(Target, target))

    def _reverted_twin(self, reversion: dict[str, Any]) -> Twin:
        @contextmanager
        def earlier_code() -> Iterator[None]:
            root = self._failure.package.parent
            with reverted(from_json(Reversion, reversion), root), self._cache.set_aside():
                yield

        return Twin(self._failure.scenario, earlier_code)

    @cached_property
    def _cache(self) -> SharedCache:
        return SharedCache(self._cache_folder)

    @cached_property
    def _decoding(self) -> DecodingDriver:
        """The law and `compare` share one driver, because making one may load the weights."""
        if ranks := self._backend.ranks():
            return RanksDriver(ranks, self._backend.decoding, self._engine_package)
        return self._backend.decoding()

    def _make_decoding_law(self) -> Law:
        cache = self._cache
        if isinstance(self._decoding, RanksDriver):
            return RanksLaw(self._decoding, cache, self._engine_package)
        law = BlackBoxDecodingLaw if self._decoding.capabilities.black_box else DecodingLaw
        return law(self._decoding, cache, self._engine_package)

    def _speculative_files(self) -> tuple[list[str], list[str]]:
        """Return the files of speculative code, and the names in it that no file defines."""
        if self._package is None:
            return [], []
        patterns = self._backend.speculative_code
        usual = [path for pattern in patterns for path in self._package.glob(pattern)]
        moved = {
            name: files_defining(self._package, name)
            for name in self._backend.speculative_names
            if not any(defines(path, name) for path in usual)
        }
        paths = sorted(set(usual).union(*moved.values()))
        return list(map(str, paths)), [name for name, files in moved.items() if not files]

    def _doubts(self, law: str) -> list[str]:
        """Return the doubts that arose in this request or in the law's set-up."""
        return sorted(TRACE.doubts | self._setup_doubts[law])
