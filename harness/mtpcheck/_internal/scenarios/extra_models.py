"""The models and draft methods on which `decoding` runs beside the default model."""

import json
from dataclasses import dataclass, field
from typing import Any

#: What a result calls the model that runs if none is named, and what `--model` takes for it.
DEFAULT_MODEL = "default"


@dataclass(frozen=True)
class ExtraModel:
    """One more configuration of an engine, as `--model` and `--engine-arg` would give it."""

    #: `tiny:ARCH`, or None for the default model.
    model: str | None = None
    #: Engine arguments, which are added to the user's.
    args: dict[str, Any] = field(default_factory=dict)
    #: Scales the number of scenarios that a profile gives an extra model.
    effort: float = 1.0
    #: Whether `ci` always runs it. Otherwise `ci` does so only if `--since` finds its code changed.
    in_ci: bool = False

    @property
    def name(self) -> str:
        return name_of_model(self.model, self.args)


@dataclass(frozen=True)
class RegisteredModel:
    """An architecture or a draft method that the engine registers."""

    #: How it is run.
    extra: ExtraModel
    #: What the engine calls the target, the drafter and the method.
    names: tuple[str, ...] = ()
    #: The modules of the target's class and of the drafter's.
    modules: tuple[str, ...] = ()
    #: Whether `nightly` tries it. It leaves out targets that have no drafter of their own.
    in_nightly: bool = True
    #: Why it cannot run, if that is known without a try.
    problem: str | None = None


def name_of_model(model: str | None, args: dict[str, Any]) -> str:
    """Return a name such as `tiny:LlamaForCausalLM method=eagle3`."""
    texts = {k: v if isinstance(v, str) else json.dumps(v, sort_keys=True) for k, v in args.items()}
    return " ".join([model or DEFAULT_MODEL, *(f"{key}={texts[key]}" for key in sorted(texts))])
