"""Reads vLLM's own counts of drafted and accepted tokens, which the law holds against the steps.

vLLM counts twice: for each step, which its logs and Prometheus show, and for each request, which
the client gets with the last token. An error in either must show in a request's totals.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np
from vllm.engine.arg_utils import EngineArgs

from mtpcheck._internal.results.outputs import RequestStep

_PER_REQUEST = "per_request_spec_decode_metrics"


def counting_arguments(drafts: int) -> dict[str, Any]:
    """Return the engine arguments that switch on the counts for each request, if it has them."""
    has_counts = any(field.name == _PER_REQUEST for field in fields(EngineArgs))
    return {_PER_REQUEST: "summary"} if drafts and has_counts else {}


class DraftCounts:
    """One engine's counts, as pairs of drafted and accepted tokens."""

    def __init__(self) -> None:
        self._observed: dict[str, Any] = defaultdict(lambda: np.zeros(2, int))
        self._step_errors: dict[str, Any] = defaultdict(lambda: np.zeros(2, int))

    def add_step(self, steps: Sequence[RequestStep], core_outputs: Any) -> None:
        """Record a step. Its counts name no request, so an error is charged to one that drafted."""
        error = np.zeros(2, int)
        for outputs in core_outputs.values():
            if stats := outputs.scheduler_stats and outputs.scheduler_stats.spec_decoding_stats:
                error += _verified(stats), stats.num_accepted_tokens
        for step in steps:
            self._observed[step.request] += len(step.verified), step.accepted
            error -= len(step.verified), step.accepted
        for step in steps:  # If too many drafts are counted, padding is the likeliest cause.
            padding = min(max(error[0], 0), step.placeholders)
            self._step_errors[step.request][0] += padding
            error[0] -= padding
        self._step_errors[max(steps, key=lambda step: len(step.verified)).request] += error

    def totals(self, name: str, completion: Any) -> list[int]:
        """Return a request's own counts, or the steps' counts if those are wrong or it has none."""
        metrics = getattr(completion, "spec_decode_metrics", None)
        if metrics is None or self._step_errors[name].any():
            return list(map(int, self._observed[name] + self._step_errors[name]))
        accepted = sum(count * rounds for count, rounds in enumerate(metrics.histogram))
        return [_verified(metrics), accepted]


def _verified(counts: Any) -> int:
    """Older releases count only the drafts that the target verified, and call them drafted."""
    return int(getattr(counts, "num_verified_tokens", counts.num_draft_tokens))
