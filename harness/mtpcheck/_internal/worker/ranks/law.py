"""The `decoding` law on several ranks, which must also agree on requests that have no seed."""

from dataclasses import replace

from mtpcheck._internal.results.judgement import Coverage, Judgement
from mtpcheck._internal.results.model import Note
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Request
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.laws.decoding.law import DecodingLaw
from mtpcheck._internal.worker.laws.decoding.serve import StalledError, serve
from mtpcheck._internal.worker.laws.engine_package import EnginePackage
from mtpcheck._internal.worker.ranks.driver import RanksDriver
from mtpcheck._internal.worker.shared_cache import SharedCache


class RanksLaw(DecodingLaw):
    def __init__(self, driver: RanksDriver, cache: SharedCache, package: EnginePackage) -> None:
        super().__init__(driver, cache, package)
        self._ranks, self._engine_package = driver, package

    def coverage(self) -> Coverage:
        coverage = super().coverage()
        text = f"{self._ranks.size}, held against each other in every step, and against one rank"
        return replace(coverage, notes=[Note("ranks", text), *coverage.notes])

    def judge(self, scenario: DecodingScenario) -> Judgement:
        judgement = super().judge(scenario)
        if not judgement.cut_short and any(r.params.temperature for r in scenario.requests):
            self._play_without_seeds(scenario, judgement)
        return judgement

    def _play_without_seeds(self, scenario: DecodingScenario, judgement: Judgement) -> None:
        """Such requests have no right output, but each rank must draw the same random numbers."""
        requests = {name: _without_seed(request) for name, request in scenario.named().items()}
        try:
            serve(self._ranks, scenario.settings, requests)
            return
        except StalledError as error:
            finding = error.finding("decoding")
        except Exception as error:
            finding = self._engine_package.crash_finding("decoding", error)
        note = Note("played", "without the requests' seeds")
        judgement.findings.append(replace(finding, notes=(*finding.notes, note)))


def _without_seed(request: Request) -> Request:
    own = request.params
    params = Params(temperature=own.temperature, top_k=own.top_k, top_p=own.top_p, ignore_eos=True)
    return Request(request.prompt, request.max_tokens, params, request.arrival)
