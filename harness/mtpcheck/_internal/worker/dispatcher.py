"""What a worker does with each request."""

import importlib
import importlib.abc
import importlib.util
import sys
import traceback
from dataclasses import asdict, replace
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mtpcheck._internal.results.records import from_json
from mtpcheck._internal.worker.line_coverage import LineTracer

if TYPE_CHECKING:
    from mtpcheck._internal.worker.engines.generation import DecodingDriver
    from mtpcheck._internal.worker.laws.base import Law


def load(reference: str) -> Any:
    """The object that `module:name` stands for."""
    module, _, name = reference.partition(":")
    return getattr(importlib.import_module(module), name)


class _OnePackage(importlib.abc.MetaPathFinder):
    """Finds one package or module. Putting its parent on the path might bring another torch."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def find_spec(self, name: str, *args: Any, **kwargs: Any) -> ModuleSpec | None:
        if self._folder.name == f"{name}.py":
            return importlib.util.spec_from_file_location(name, self._folder)
        if name != self._folder.name:
            return None
        return importlib.util.spec_from_file_location(name, self._folder / "__init__.py")


class Session:
    """Everything that needs NumPy is imported late, so that its absence gets an answer too."""

    def __init__(self) -> None:
        self._laws: dict[str, Law] = {}
        self._reaches: dict[str, dict[str, Any]] = {}  # asked for before every scenario
        self._tracer = LineTracer([])

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        try:
            value = getattr(self, request.pop("do"))(**request)
            return {"value": value, "lines": self._tracer.take()}
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            return {"refused": _cause(error)}

    def start(
        self, backend: str, package: str, options: dict[str, Any], plugin: str | None = None
    ) -> dict[str, Any]:
        """Import the engine from the folder `package`, and from nowhere else.

        `plugin` is the package or module of a backend that is written against `mtpcheck.api`.
        """
        folder = Path(package)
        self._forget(folder.name, backend.partition(":")[0].rpartition(".")[0])
        sys.meta_path[:] = [f for f in sys.meta_path if not isinstance(f, _OnePackage)]
        sys.meta_path.insert(0, _OnePackage(folder))
        from mtpcheck._internal.worker.engines.protocol import Options
        from mtpcheck._internal.worker.laws.base import Tree

        chosen = Options(**{**options, "scratch": Path(options["scratch"])})
        if plugin:
            from mtpcheck._internal.worker.engines.plugin import PluggedBackend

            sys.meta_path.insert(1, _OnePackage(Path(plugin)))
        self._backend = PluggedBackend(chosen, load(backend)) if plugin else load(backend)(chosen)
        imported = Path(importlib.import_module(folder.name).__path__[0])
        self._tree = Tree(imported)
        patterns = self._backend.speculative_code
        files = sorted(path for pattern in patterns for path in imported.glob(pattern))
        self._tracer = LineTracer(files)
        names = ("version", "device", "runner", "stand_ins")
        facts = {name: getattr(self._backend, name) for name in names}
        facts["imported"] = str(imported.resolve())
        return {"facts": facts, "files": [str(path) for path in files]}

    def reach(self, law: str) -> dict[str, Any]:
        if law not in self._reaches:
            with self._tracer.tracing():
                self._reaches[law] = asdict(self._law(law).reach())
        return self._reaches[law]

    def judge(self, law: str, scenario: dict[str, Any]) -> dict[str, Any]:
        from mtpcheck._internal.search.laws import LAWS
        from mtpcheck._internal.worker.laws.base import Judgement, in_doubt

        bound, parsed = self._law(law), from_json(LAWS[law].scenario, scenario)
        try:
            with self._tracer.tracing():
                judgement = bound.judge(parsed)
        except Exception as error:
            judgement = Judgement([self._tree.crash(law, error)], cut_short=True)
        judgement = replace(judgement, **self._doubts())
        if judgement.outdated:
            judgement.findings = list(map(in_doubt, judgement.findings))
        return asdict(judgement)

    def serve(self, scenario: dict[str, Any]) -> dict[str, Any]:
        """Each request's output and steps, with no judgement; or the engine's crash."""
        from mtpcheck._internal.scenarios.decoding import DecodingScenario
        from mtpcheck._internal.worker.laws.decoding.serve import StalledError, serve

        parsed, driver = from_json(DecodingScenario, scenario), self._decoding()
        try:
            served = serve(driver, parsed.settings, parsed.named())
        except StalledError as error:
            return {"crash": asdict(error.finding("compare")), **self._doubts()}
        except Exception as error:
            return {"crash": asdict(self._tree.crash("compare", error)), **self._doubts()}
        turns = [asdict(turn) for step in served.steps for turn in step.turns]
        answers = [
            {"output": asdict(output), "turns": [t for t in turns if t["request"] == name]}
            for name, output in served.outputs.items()
        ]
        return {"answers": answers, **self._doubts()}

    def draft_lead(
        self, settings: dict[str, Any], tokens: list[int], drafts: list[int]
    ) -> float | None:
        from mtpcheck._internal.scenarios.decoding import Settings
        from mtpcheck._internal.worker.engines.generation import DraftOracle

        if not isinstance(driver := self._decoding(), DraftOracle):
            return None
        logits = driver.clean_draft_logits(from_json(Settings, settings), tokens, drafts)
        second, best = sorted(logits[-1].tolist())[-2:]
        return float(best - second)

    def measure(self, repeats: int) -> dict[str, Any]:
        from mtpcheck._internal.worker.laws.decoding.measure import measure

        try:
            return asdict(measure(self._decoding(), repeats))
        finally:
            self._doubts()  # which are not the next law's

    def _doubts(self) -> dict[str, Any]:
        """Of the stand-ins that have run since the last call."""
        doubts = self._backend.take_doubts()
        return {"doubts": doubts, "outdated": bool(doubts) and self._backend.has_kernel_source}

    def _decoding(self) -> "DecodingDriver":
        """The law's own driver, as making one may load the weights."""
        law: Any = self._law("decoding")
        driver: DecodingDriver = law.driver
        return driver

    def _forget(self, *packages: str) -> None:
        """Drop an earlier copy of the engine, and the adapter that imported from it."""
        self._laws.clear()
        self._reaches.clear()
        prefixes = tuple(f"{package}." for package in packages)
        for name in [name for name in sys.modules if f"{name}.".startswith(prefixes)]:
            del sys.modules[name]

    def _law(self, name: str) -> "Law":
        from mtpcheck._internal.search.laws import LAWS

        if name not in self._laws:
            entry = LAWS[name]
            law = entry.whole if self._backend.whole_requests and entry.whole else entry.law
            self._laws[name] = load(law)(self._backend, self._tree)
        return self._laws[name]


def _cause(error: BaseException) -> str:
    """An exception in one line, with the place that raised it."""
    if type(error).__name__ in ("UnsupportedError", "UsageError"):
        return str(error)
    frames = [
        f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith("<")
    ]
    place = "/".join(Path(frames[-1].filename).parts[-3:])
    said = " ".join(str(error).split())[:400]
    return f"{type(error).__name__}: {said} ({place}:{frames[-1].lineno})"
