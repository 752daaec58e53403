"""Names the options, variants and sampling parameters that a run should reach, and those it did.

A run lists the difference as "not reached", so that a pass never implies them.
"""

from collections.abc import Mapping
from typing import Any

from mtpcheck._internal.scenarios.capabilities import DecodingCapabilities
from mtpcheck._internal.scenarios.decoding import VARIANT_FIELDS, Settings
from mtpcheck._internal.scenarios.params import changed
from mtpcheck._internal.worker.engines.text_params import is_constrained
from mtpcheck._internal.worker.laws.decoding.expected import ExpectedOutput
from mtpcheck._internal.worker.laws.decoding.serve import ServeResult


def expected_names(capabilities: DecodingCapabilities) -> list[str]:
    variants = capabilities.variants.items()
    return [
        *capabilities.options,
        *(_variant_name(field, value) for field, values in variants for value in values),
        *map(_param_name, capabilities.engine_params),
    ]


def names_reached(
    settings: Settings, expected: Mapping[str, ExpectedOutput], served: ServeResult
) -> list[str]:
    """Name what a scenario put to the test. A constraint counts only if it changed the output."""
    variants = changed(settings).items()
    names = {_variant_name(field, value) for field, value in variants if field in VARIANT_FIELDS}
    for request in expected.values():
        if not is_constrained(request.params) or request.alone.tokens != request.unconstrained:
            names.update(changed(request.request.options))
    if all(output.text is None for output in served.outputs.values()):
        names.discard("stream")
    return sorted(names.union(map(_param_name, served.params_set)))


def options_out_of_reach(capabilities: DecodingCapabilities) -> list[str]:
    """List the options that scenarios cannot use, with one line for each reason."""
    if not (capabilities.options or capabilities.missing_options):
        return ["requests with a tokenizer: this adapter sends only token ids and gets no text"]
    return grouped_by_reason(capabilities.missing_options)


def grouped_by_reason(reasons: Mapping[str, str]) -> list[str]:
    """Given a reason for each name, return one line for each reason, with all of its names."""
    by_reason: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        by_reason.setdefault(reason, []).append(name)
    return [f"{', '.join(names)}: {reason}" for reason, names in by_reason.items()]


def _variant_name(field: str, value: Any) -> str:
    return field if value is True else f"{field}={value}"


def _param_name(name: str) -> str:
    return f"SamplingParams.{name}"
