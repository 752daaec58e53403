"""Joins the findings of several models, so that one bug in shared code is one finding."""

from collections.abc import Sequence
from dataclasses import replace

from mtpcheck._internal.scenarios.extra_models import DEFAULT_MODEL
from mtpcheck._internal.search.witnesses import (
    Witness,
    features_in_subject,
    is_symptom,
    key_of,
)


def merge_witnesses(found: Sequence[tuple[str, Sequence[Witness]]]) -> list[Witness]:
    """`found` has each model's name and bugs. A bug keeps the witness of its first model."""
    merged: list[tuple[Witness, list[str]]] = []
    for model, witnesses in found:
        for witness in witnesses:
            same = (
                models
                for first, models in merged
                if model not in models and _is_same_bug(first, witness, DEFAULT_MODEL in models)
            )
            if (models := next(same, None)) is None:
                merged.append((witness, [model]))
            else:
                models.append(model)
    merged.sort(key=lambda bug: bug[0].finding.known)
    return [replace(first, finding=first.finding.on_models(models)) for first, models in merged]


def _is_same_bug(first: Witness, other: Witness, is_on_the_default: bool) -> bool:
    """A bug that the default model has lies in shared code, and may show elsewhere in another way.

    Two extra models may each have a bug of their own, so they must agree in the symptom too.
    """
    a, b = first.finding, other.finding
    if (a.known, a.severity, a.own_severity) != (b.known, b.severity, b.own_severity):
        return False
    if not (is_symptom(a, first.scenario) and is_symptom(b, other.scenario)):
        return (key_of(a), a.path) == (key_of(b), b.path)
    has_same_features = features_in_subject(a) == features_in_subject(b)
    return has_same_features and (is_on_the_default or key_of(a) == key_of(b))
