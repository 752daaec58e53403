"""The knobs of the `metadata` law's scenarios."""

from dataclasses import replace
from functools import partial
from random import Random

from mtpcheck._internal.scenarios import metadata as limits
from mtpcheck._internal.scenarios.capabilities import MetadataCapabilities
from mtpcheck._internal.scenarios.metadata import MetadataScenario
from mtpcheck._internal.search.patch.knobs.knob import Change, Knob


def metadata_knobs(capabilities: MetadataCapabilities) -> list[Knob]:
    variants = ("", *capabilities.variants)

    def turn_groups(old: MetadataScenario, change: Change, random: Random) -> MetadataScenario:
        groups = (*old.groups, *random.choices(capabilities.kinds, k=capabilities.max_groups))
        groups = groups[: change(len(old.groups))]
        return replace(old, groups=groups, drafter=min(old.drafter, len(groups) - 1))

    def turn_variant(old: MetadataScenario, change: Change, random: Random) -> MetadataScenario:
        return replace(old, variant=random.choice(variants))

    context, query = partial(_turn_span, "context"), partial(_turn_span, "query")
    return [
        Knob("batch bsz size request req row seq", 1, limits.MOST_REQUESTS, _turn_requests),
        Knob("context computed cached seq len position", 0, limits.MOST_CONTEXT, context),
        Knob("query scheduled token len decode prefill", 1, limits.MOST_QUERY, query),
        Knob("pad padded padding graph", 0, limits.MOST_PADDING, _turn_padding),
        Knob("group", 1, capabilities.max_groups, turn_groups),
        Knob("drafter draft gid", 0, capabilities.max_groups - 1, _turn_drafter),
        *(Knob(kind, 0, 1, partial(_turn_kind, kind)) for kind in capabilities.kinds),
        *([Knob(" ".join(variants), 0, 1, turn_variant)] if capabilities.variants else []),
    ]


def _turn_requests(old: MetadataScenario, change: Change, random: Random) -> MetadataScenario:
    return replace(old, requests=(old.requests * limits.MOST_REQUESTS)[: change(len(old.requests))])


def _turn_span(
    field: str, old: MetadataScenario, change: Change, random: Random
) -> MetadataScenario:
    spans = list(old.requests)
    for i in random.choice([range(len(spans)), [random.randrange(len(spans))]]):
        spans[i] = replace(spans[i], **{field: change(getattr(spans[i], field))})
    return replace(old, requests=tuple(spans))


def _turn_padding(old: MetadataScenario, change: Change, random: Random) -> MetadataScenario:
    return replace(old, padding=change(old.padding))


def _turn_drafter(old: MetadataScenario, change: Change, random: Random) -> MetadataScenario:
    return replace(old, drafter=min(change(old.drafter), len(old.groups) - 1))


def _turn_kind(
    kind: str, old: MetadataScenario, change: Change, random: Random
) -> MetadataScenario:
    groups = list(old.groups)
    groups[random.randrange(len(groups))] = kind
    return replace(old, groups=tuple(groups))
