"""Joins the findings of several models, so that one bug in shared code is one finding."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain

from mtpcheck._internal.commands.budget import NOT_SHRUNK
from mtpcheck._internal.results.model import Finding
from mtpcheck._internal.scenarios.extra_models import DEFAULT_MODEL
from mtpcheck._internal.scenarios.protocols import Scenario
from mtpcheck._internal.search.witnesses import (
    Witness,
    features_in_subject,
    features_of,
    is_symptom,
    key_of,
    named_by_features,
)


def merge_witnesses(
    found: Sequence[tuple[str, Sequence[Witness]]], default_shows: Callable[[Scenario], bool]
) -> list[Witness]:
    """`found` has each model's name and bugs. A bug keeps the witness of its first model.

    `default_shows` says whether a scenario has a symptom on the default model.
    """
    merged: list[tuple[Witness, list[str]]] = []
    for model, witnesses in found:
        for witness in witnesses if model == DEFAULT_MODEL else map(_named, witnesses):
            earlier = [(first, models) for first, models in merged if models[0] != model]
            same = (m for first, m in earlier if _is_same_bug(first, witness, DEFAULT_MODEL in m))
            wider = (
                models
                for first, models in earlier
                if DEFAULT_MODEL in models
                and _has_the_features_of(first, witness)
                and default_shows(witness.scenario)
            )
            if (models := next(chain(same, wider), None)) is None:
                merged.append((witness, [model]))
            elif model not in models:
                models.append(model)
    merged.sort(key=lambda bug: bug[0].finding.known)
    return [replace(first, finding=first.finding.on_models(models)) for first, models in merged]


def _named(witness: Witness) -> Witness:
    """Name a symptom that there was no time to shrink by all the features of its scenario.

    Without any in its name, it would pass for another model's bug that needs no feature.
    """
    finding, scenario = witness.finding, witness.scenario
    if is_symptom(finding, scenario) and features_of(scenario) and not features_in_subject(finding):
        return named_by_features(replace(finding, notes=(*finding.notes, NOT_SHRUNK)), scenario)
    return witness


def _is_same_bug(first: Witness, other: Witness, is_on_the_default: bool) -> bool:
    """A bug that the default model has lies in shared code, and may show elsewhere in another way.

    Two extra models may each have a bug of their own, so they must agree in the symptom too.
    """
    a, b = first.finding, other.finding
    if not is_symptom(a, first.scenario):
        return (key_of(a), a.path, _standing(a)) == (key_of(b), b.path, _standing(b))
    has_same_features = _has_the_features_of(first, other) and _has_the_features_of(other, first)
    return has_same_features and (is_on_the_default or key_of(a) == key_of(b))


def _has_the_features_of(first: Witness, other: Witness) -> bool:
    """Say whether both are symptoms, and `other` needs all the features that `first` does."""
    a, b = first.finding, other.finding
    are_symptoms = is_symptom(a, first.scenario) and is_symptom(b, other.scenario)
    has_them = features_in_subject(a) <= features_in_subject(b)
    return are_symptoms and has_them and _standing(a) == _standing(b)


def _standing(finding: Finding) -> tuple[object, ...]:
    """A new error must never be merged into a known one, or into a warning."""
    return finding.known, finding.severity, finding.own_severity
