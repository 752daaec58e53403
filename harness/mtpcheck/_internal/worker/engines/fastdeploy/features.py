"""Asks a checkout which features it has, and which it switches off when they meet others."""

import inspect
from dataclasses import dataclass, field
from pathlib import Path

from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.engines.fastdeploy.config import WorkerArguments
from mtpcheck._internal.worker.engines.fastdeploy.engine import Engine
from mtpcheck._internal.worker.engines.fastdeploy.launcher import takes_argument
from mtpcheck._internal.worker.engines.fastdeploy.runner import ModelRunner, bare_runner, overlaps


@dataclass
class Limits:
    """These mean what they do in `DecodingCapabilities`."""

    unsupported: dict[str, str] = field(default_factory=dict)
    incompatible: list[dict[str, int]] = field(default_factory=list)


def can_reorder() -> bool:
    """Say whether the model runner reads the switch with which a backend asks for reordering."""
    return b"enable_ids_reorder" in Path(inspect.getfile(ModelRunner)).read_bytes()


def limits_of_checkout(arguments: WorkerArguments, drafts: int) -> Limits:
    limits = Limits()
    if arguments.drafting.looks_up:
        limits.unsupported["draft_logprobs"] = "drafts that are looked up have none"
    if not can_reorder():
        limits.unsupported["reorder"] = "this checkout's runner does not reorder its batch"
    if not Engine.can_abort():
        limits.unsupported["abort_after"] = "this checkout's scheduler has no call for an abort"
    if not takes_argument("enable_overlap_schedule"):
        limits.unsupported["async_scheduling"] = "this checkout has no overlap scheduling"
    elif not _keeps_overlap(arguments, drafts, Params()):
        limits.unsupported["async_scheduling"] = "this checkout does not overlap speculation"
    elif not _keeps_overlap(arguments, drafts, Params(logprobs=1)):
        for feature in ("logprobs", "draft_logprobs"):
            limits.incompatible.append({"async_scheduling": 1, feature: 1})
    return limits


def _keeps_overlap(arguments: WorkerArguments, drafts: int, request: Params) -> bool:
    """Ask for overlap scheduling, which the launcher or the runner may then switch off."""
    try:
        configs = arguments.configs(drafts, [request], rows=2, tokens=1, overlap=True)
        return overlaps(bare_runner(configs.worker, arguments.on_gpu))
    except Exception:  # A scenario with this feature will meet the same error, and report it.
        return True
