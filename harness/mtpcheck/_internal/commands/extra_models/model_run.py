"""Plays the scenarios of `decoding` on one extra model."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace

from mtpcheck._internal.commands.budget import OUT_OF_TIME, Budget
from mtpcheck._internal.commands.extra_models.choice import Choice
from mtpcheck._internal.install.worker_process import RefusedError
from mtpcheck._internal.results.model import CheckResult, ModelResult
from mtpcheck._internal.search.law_run import LawRun, merge_lines, stopping_after_losses
from mtpcheck._internal.search.search import Search, StopSearch

_REQUESTS_OF_A_TRIAL = 2


class ModelRun:
    """One extra model, with a pool of its own. Its methods may run in any one thread at a time."""

    def __init__(
        self, choice: Choice, default: LawRun, budget: Budget, on_case: Callable[[], None]
    ) -> None:
        self.choice, self.name = choice, choice.extra.name
        self._budget, self._on_case = budget, on_case
        self.pool = default.pool.for_model(default.pool.engine.with_extra(choice.extra))
        profile, seed, database = default.profile, default.seed, default.database
        self.law = LawRun(
            self.pool, default.law, profile, seed, self._on_change, database, extra=choice.extra
        )
        self.seconds = 0.0
        self._cases = 0

    def try_out(self) -> bool:
        """Play one short scenario, and say whether it has shown which lines the model runs."""
        try:
            first = self.law.set_up().planned[0]
            trial = replace(first, requests=first.requests[:_REQUESTS_OF_A_TRIAL])
            self.law.play(trial)
        except (RefusedError, StopSearch):
            return False
        finally:
            self.pool.release()
        return trial in self.law.judge.lines  # A worker that is lost reports no lines.

    def play_ahead(self) -> None:
        """Play the plan, so that the search which follows finds most judgements ready.

        This needs nothing of other models, so several can do it at once.
        """
        if self.choice.problem:
            return
        started, law = time.monotonic(), self.law
        with suppress(RefusedError, StopSearch):  # The search meets it again, and reports it.
            self._check_time()
            law.play_plan(Search(stopping_after_losses(law.play), self._on_change), law.set_up())
        if not law.has_failures:
            self.pool.release()
        self.seconds += time.monotonic() - started

    def _check_time(self) -> None:
        if not self._budget.left:
            raise StopSearch(OUT_OF_TIME)

    def _on_change(self, search: Search) -> None:
        """Judgements that are ready cost no time, so only a new one can end the search."""
        self._on_case()
        if len(self.law.judgements) > self._cases:
            self._cases = len(self.law.judgements)
            self._check_time()


def result_of(name: str, chosen_by: str, law: LawRun, check: CheckResult) -> ModelResult:
    method = law.capabilities.decoding.draft_method if check.cases else None
    weights = law.pool.facts.get("weights") if check.cases else None
    return ModelResult(
        name, check.verdict, check.reason, check.cases, check.seconds, method, weights, chosen_by
    )


def lines_of(laws: Iterable[LawRun]) -> dict[str, set[int]]:
    """Return the lines that these runs have reached."""
    return merge_lines(law.lines_reached() for law in laws)
