"""Lists the extra models that a profile runs, whatever has changed."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from mtpcheck._internal.install.engines import Engine
from mtpcheck._internal.scenarios.extra_models import ExtraModel, RegisteredModel

#: The effort for a model that only the engine's registry names. There are dozens of them.
_EFFORT_FOR_THE_REST = 0.6


class Choice(NamedTuple):
    extra: ExtraModel
    #: Why it is run, as the result says.
    chosen_by: str
    #: Why it is not even tried, if that is so.
    problem: str | None = None


def has_extra_models(engine: Engine, profile: str) -> bool:
    """A user who names a model or a drafter gets that one alone."""
    if profile == "quick" or engine.without_extra_models or engine.choice.model:
        return False
    return bool(engine.spec.extra_models) and not engine.drafter_arguments


def listed_in_spec(engine: Engine) -> list[ExtraModel]:
    return [extra for extra in engine.spec.extra_models if adds_something(extra, engine)]


def adds_something(extra: ExtraModel, engine: Engine) -> bool:
    """Say whether it differs from the default model, and keeps every setting of the user's."""
    other, own = engine.with_extra(extra), engine.choice.args
    for name, value in extra.args.items():
        if name in own and not (isinstance(value, dict) and isinstance(own[name], dict)):
            return False
    return bool(extra.args) or other.checkpoint != engine.checkpoint


def for_ci(engine: Engine) -> list[Choice]:
    return [Choice(extra, "the profile") for extra in listed_in_spec(engine) if extra.in_ci]


def for_nightly(engine: Engine, registered: Sequence[RegisteredModel]) -> list[Choice]:
    choices = {extra.name: Choice(extra, "the profile") for extra in listed_in_spec(engine)}
    for model in registered:
        if model.in_nightly and (model.problem or adds_something(model.extra, engine)):
            extra = replace(model.extra, effort=_EFFORT_FOR_THE_REST)
            choices.setdefault(extra.name, Choice(extra, "the engine's registry", model.problem))
    return list(choices.values())
