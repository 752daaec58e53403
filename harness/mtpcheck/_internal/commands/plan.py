"""What a run is asked to do, and which checks follow from that."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hypothesis.database import ExampleDatabase

from mtpcheck._internal.commands.budget import Budget
from mtpcheck._internal.commands.compare import compares_with_reference
from mtpcheck._internal.commands.own_scenarios.files import ScenarioFile
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install.engines import Engine
from mtpcheck._internal.install.worker_pool import DEFAULT_TIMEOUT
from mtpcheck._internal.results.baseline import load_baseline
from mtpcheck._internal.results.model import CHECKS, LAWS, SOURCE_CHECKS


@dataclass(frozen=True)
class Plan:
    """What a run does, whichever engine it checks."""

    #: By default, all checks that apply to the engine.
    checks: Sequence[str] | None = None
    profile: str = "ci"
    seed: int = 0
    allow_skip: tuple[str, ...] = ()
    timeout: float = DEFAULT_TIMEOUT
    #: By default, the one that the engine's pyproject.toml names.
    baseline: Path | None = None
    update_baseline: bool = False
    #: Holds the scenarios that failed in earlier runs.
    database: ExampleDatabase | None = None
    budget: Budget = Budget()  # noqa: RUF009
    #: How many scenarios may run at once. By default, it depends on the engine and the cores.
    jobs: int | None = None
    #: A git revision. Only what is worse than at that revision is an error.
    since: str | None = None
    #: The user's scenario files. Each law plays its own before anything else.
    scenarios: tuple[ScenarioFile, ...] = ()
    #: Whether the laws play those files alone, and generate no scenarios.
    only_scenarios: bool = False

    def __post_init__(self) -> None:
        if self.update_baseline and self.since is not None:
            raise UsageError("--update-baseline needs all findings, so it does not go with --since")
        if self.baseline and (self.baseline.exists() or not self.update_baseline):
            load_baseline(self.baseline)  # A bad file is refused before any work is done.

    def scenarios_of(self, law: str) -> list[ScenarioFile]:
        return [file for file in self.scenarios if file.law == law]


def checks_of(engine: Engine, plan: Plan) -> Sequence[str]:
    """Return the checks that the plan names, or else those of its files and all that apply.

    A file's law is selected even if the engine lacks it, so that the file is reported as not run.
    """
    usual = [] if plan.only_scenarios else checks_that_apply(engine)
    return plan.checks or [check for check in CHECKS if check in usual or plan.scenarios_of(check)]


def check_selection(plan: Plan) -> None:
    """Refuse a choice of checks under which a law would have no file, or no file its law."""
    if not (plan.only_scenarios and plan.checks):
        return
    laws = [law for law in LAWS if plan.scenarios_of(law)]
    selected = [check for check in plan.checks if check in LAWS]
    if not selected or set(selected) - set(laws):
        raise UsageError(
            f"the selected checks are {', '.join(plan.checks)}, "
            f"but the scenario files are for {', '.join(laws)}"
        )


def allowed_skips(engine: Engine, plan: Plan) -> tuple[str, ...]:
    """A tiny model that the reference lacks has no `compare`, which matters only if it is named."""
    if engine.tiny and not engine.checkpoint and not plan.checks:
        return tuple(dict.fromkeys((*plan.allow_skip, "compare")))
    return plan.allow_skip


def checks_that_apply(engine: Engine) -> list[str]:
    checks = [] if engine.url else list(SOURCE_CHECKS)
    checks += engine.spec.laws
    if compares_with_reference(engine):
        checks.append("compare")
    return checks


def laws_for(checks: Sequence[str]) -> list[str]:
    """Return the laws whose drivers these checks use. `compare` uses that of `decoding`."""
    laws = ("decoding" if check == "compare" else check for check in checks)
    return [law for law in dict.fromkeys(laws) if law not in SOURCE_CHECKS]
