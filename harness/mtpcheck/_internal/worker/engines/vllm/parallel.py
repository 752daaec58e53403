"""Runs vLLM on several tensor-parallel ranks, as its executor for external launchers does.

Each rank has a whole engine with a scheduler of its own, and gets the same requests. A process
that has not joined the ranks runs on one, whatever the user's arguments say.
"""

import os
import re
import sys
import traceback
from collections.abc import Mapping
from importlib import import_module
from typing import Any, ClassVar

from mtpcheck._internal.worker.engines.definitions import find
from mtpcheck._internal.worker.engines.protocol import Options, Place, Ranks, UnsupportedError
from mtpcheck._internal.worker.engines.reflection import current_name
from mtpcheck._internal.worker.engines.vllm import host

_SIZE = "tensor_parallel_size"
_MOST_RANKS = 8
#: The arguments for the kinds of parallelism that do not run.
_OTHER_KINDS = {
    "data_parallel_size": "data parallelism",
    "pipeline_parallel_size": "pipeline parallelism",
    "decode_context_parallel_size": "context parallelism",
    "prefill_context_parallel_size": "context parallelism",
    "nnodes": "an engine on several nodes",
}
#: The arguments that vLLM takes only for several ranks.
_FOR_SEVERAL_RANKS = (
    _SIZE, *_OTHER_KINDS, "distributed_executor_backend", "enable_expert_parallel",
    "enable_batch_sharded_sampling",
)  # fmt: skip
#: The keys of a config that count what ranks must divide, as they cannot hold copies of it.
_UNSHARED_COUNTS = ("linear_num_key_heads", "linear_num_value_heads")
_EXECUTORS = "vllm.v1.executor.uniproc_executor"
_STAND_INS = (
    "the executor for several ranks: vLLM's external launcher, with a scheduler in each rank",
    "NCCL and the queue in shared memory between ranks: Gloo on loopback",
    "the random suffix of a request's id: none, so that all ranks have the same ids",
)
_ONE_RANK_STAND_IN = "in batch, metadata and sampling, the parallelism: one rank"


class _VllmRanks(Ranks):
    collectives = re.compile(r"\b(torch|vllm)/distributed/|/vllm/collectives\.py")
    #: This process's place, once it has joined.
    place: ClassVar[Place | None] = None

    def __init__(self, size: int, options: Options) -> None:
        self.size, self.folder = size, options.scratch

    def join(self, place: Place) -> None:
        from mtpcheck._internal.worker.engines.vllm import sharded_weights

        _VllmRanks.place = place
        sharded_weights.install(self.folder, place.size)
        if place.size > 1:
            # The order of a set of request ids decides which rows are reused.
            os.environ["VLLM_DISABLE_REQUEST_ID_RANDOMIZATION"] = "1"
            find("vllm.envs", "disable_envs_cache")()
            import_module(f"{__package__}.collectives").install()

    def fault_behind(self, error: BaseException) -> BaseException | None:
        while isinstance(error, UnsupportedError) and error.__cause__:
            error = error.__cause__
        if not isinstance(error, Exception) or host.is_due_to_missing_gpu(error):
            return None
        frames = traceback.extract_tb(error.__traceback__)
        # Configs and layers' constructors check that the model can be divided among the ranks.
        is_check = isinstance(error, AssertionError | ValueError) and any(
            frame.name in ("create_engine_config", "initialize_model") for frame in frames
        )
        return None if is_check or isinstance(error, NotImplementedError) else error


def ranks_for(options: Options) -> Ranks | None:
    """Return the ranks that the user asks for, or None for one. Refuse what cannot run."""
    arguments = options.engine_args
    for name, kind in _OTHER_KINDS.items():
        if arguments.get(name, 1) != 1:
            raise UnsupportedError(
                f"the adapter does not run {kind} ({name}={arguments[name]}); "
                f"for several ranks, give only {_SIZE}=2"
            )
    size = arguments.get(_SIZE, 1)
    if type(size) is not int or not 1 <= size <= _MOST_RANKS:
        raise UnsupportedError(f"{_SIZE}={size} is no number from 1 to {_MOST_RANKS}")
    if size == 1:
        return None
    if options.device == "cuda" or sys.platform != "linux":
        raise UnsupportedError(
            f"{_SIZE}={size} runs only on the CPU and on Linux, as the ranks are forked"
        )
    if import_module("torch.distributed").is_initialized():
        raise UnsupportedError("a process that has started an engine cannot fork ranks")
    return _VllmRanks(size, options)


def stand_ins(options: Options) -> tuple[str, ...]:
    """List what differs from `vllm serve` with the user's arguments for parallelism."""
    arguments = options.engine_args
    if all(arguments.get(name, 1) == 1 for name in (_SIZE, *_OTHER_KINDS)):
        return ()
    return (*(_STAND_INS if arguments.get(_SIZE, 1) != 1 else ()), _ONE_RANK_STAND_IN)


def arguments_of_this_process(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Fit the user's arguments to the number of ranks that this process is one of."""
    if _VllmRanks.place and _VllmRanks.place.size > 1:
        return {**arguments, "distributed_executor_backend": "external_launcher"}
    own = {name: value for name, value in arguments.items() if name not in _FOR_SEVERAL_RANKS}
    if isinstance(speculative := own.get("speculative_config"), dict):
        own["speculative_config"] = {
            name: value for name, value in speculative.items() if name != f"draft_{_SIZE}"
        }
    return own


def divisible(config: dict[str, Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Give a shrunk config enough heads in its recurrent layers for each rank to have its own."""
    size = arguments.get(_SIZE)
    if type(size) is not int or not 1 < size <= _MOST_RANKS:
        return config
    widened = dict(config)
    for key, value in config.items():
        if isinstance(value, dict):
            widened[key] = divisible(value, arguments)
        elif key in _UNSHARED_COUNTS and type(value) is int:
            widened[key] = value * size
    return widened


def executor_class(config: Any) -> Any:
    """Return the executor that runs this process's rank of an engine."""
    place, size = _VllmRanks.place, config.parallel_config.world_size_across_dp
    if size == 1:
        return find(_EXECUTORS, "UniProcExecutor")
    if place is None or place.size != size:
        raise UnsupportedError(f"these arguments need {size} ranks, which only {_SIZE} can ask for")
    # vLLM's own executor would meet the other ranks at a TCP port that is open to the network.
    arguments = ((place.folder / "rendezvous").as_uri(), place.rank, place.rank)
    executor = find(_EXECUTORS, "ExecutorWithExternalLauncher")
    method = current_name(executor, "_distributed_args", "environ")
    return type("RankExecutor", (executor,), {method: lambda self: arguments})
