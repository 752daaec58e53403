"""Builds FastDeploy's `GPUModelRunner`, with its proposer and KV caches, ready for tasks."""

from contextlib import suppress
from typing import Any

import numpy as np
import paddle
from fastdeploy.engine.request import Request

from mtpcheck._internal.worker.engines.definitions import find, replace_everywhere
from mtpcheck._internal.worker.engines.fastdeploy.blame import shortcomings_as_unsupported
from mtpcheck._internal.worker.engines.fastdeploy.model_loaders import ModelLoader
from mtpcheck._internal.worker.engines.fastdeploy.operators.framework import (
    RankKernel,
    seeded_noise,
)
from mtpcheck._internal.worker.engines.protocol import UnsupportedError
from mtpcheck._internal.worker.engines.reflection import member

_MIN_ROTARY_WIDTH = 32
_TRITON_STAND_INS = (
    ("logprobs", "count_greater_kernel", RankKernel()),
    ("ops.top_k_top_p_triton", "seeded_gumbel_noise", seeded_noise),
)
ModelRunner = find("fastdeploy.worker.gpu_model_runner", "GPUModelRunner", "capture_model")
#: Newer commits give the runner its tasks in this class, and older ones in a list.
_BatchRequest = None
with suppress(UnsupportedError):
    _BatchRequest = find(Request.__module__, "BatchRequest", "add_request")


class _LocalSignal:
    """Replaces `IPCSignal`, an array that FastDeploy's processes share, with a private array."""

    def __init__(self, name: str, array: Any = (), *args: Any, **kwargs: Any) -> None:
        self.value = np.array(array)


class _LoaderChoice:
    """Replaces `get_model_loader`, and gives the loader of the runner that is being built."""

    loader: ModelLoader

    def __call__(self, load_config: object) -> ModelLoader:
        return self.loader


_LOADER_CHOICE = _LoaderChoice()


@shortcomings_as_unsupported()
def bare_runner(config: Any, on_gpu: bool) -> Any:
    """Build a runner that has no model, no proposer and no KV cache yet."""
    replace_everywhere("fastdeploy.inter_communicator", "IPCSignal", _LocalSignal)
    return ModelRunner(config, "gpu:0" if on_gpu else "cpu", 0, 0, 0)


def drafter_batch(runner: Any) -> Any:
    """Return the drafter's own batch, or None if no model drafts."""
    return getattr(runner.proposer, "model_inputs", None)


def overlaps(runner: Any) -> bool:
    """Say whether the runner sends a step's output only during the next step."""
    return bool(getattr(runner, "enable_overlap_schedule", False))


@shortcomings_as_unsupported()
def make_runner(config: Any, loader: ModelLoader, on_gpu: bool, reorder: bool = False) -> Any:
    """Build a runner on the models of `loader`. With `reorder`, it reorders its batch's rows."""
    _LOADER_CHOICE.loader = loader
    replace_everywhere("fastdeploy.model_executor.model_loader", "get_model_loader", _LOADER_CHOICE)
    if not on_gpu:
        with suppress(UnsupportedError):  # Without this, the loader starts a process to find out.
            replace_everywhere("fastdeploy.model_executor.utils", "_support_new_h2d", False)
    paddle.set_default_dtype(config.model_config.dtype)
    runner = bare_runner(config, on_gpu)
    batch = runner.share_inputs
    if runner.speculative_decoding and "draft_logits" in batch:
        batch["draft_logits"] = paddle.zeros(
            [len(batch["draft_logits"]), loader.padded_vocab_size], "float32"
        )
    runner.load_model()
    runner.update_share_input_block_num(config.cache_config.total_block_num)
    runner.attn_backends[0].enable_ids_reorder = reorder
    if not on_gpu:
        fit_to_host(runner)
    return runner


@shortcomings_as_unsupported()
def insert_tasks(runner: Any, tasks: Any, rows: int) -> None:
    if isinstance(tasks, list) and _BatchRequest:
        task_list, tasks = tasks, _BatchRequest()
        for task in task_list:
            tasks.add_request(task)
    member(runner, "insert_tasks_v1", "num_running_requests", "prefill_start_index")(tasks, rows)


@shortcomings_as_unsupported()
def execute(runner: Any, rows: int) -> None:
    """Run one step, unless the worker's own loop would wait because no request is running."""
    may_wait = not (overlaps(runner) or runner.parallel_config.use_ep)
    if may_wait and hasattr(runner, "not_need_stop") and not runner.not_need_stop():
        return
    runner.execute_model(None, rows)


def fit_to_host(runner: Any) -> None:
    """Adapt a runner to a tiny float32 model on the CPU.

    The kernels take only 16-bit values and large heads. FastDeploy's Python code relies on that in
    two places: the dtype of the drafter's hidden states, and the width of the rotary table. The
    Triton kernels of the samplers are replaced here too.
    """
    for module, name, stand_in in _TRITON_STAND_INS:
        with suppress(UnsupportedError):  # A kernel under another name refuses to run.
            replace_everywhere(f"fastdeploy.model_executor.layers.sample.{module}", name, stand_in)
    batches = [runner.share_inputs]
    if (drafter := drafter_batch(runner)) is not None:
        batches.append(drafter)
        drafter["target_hidden_states"] = paddle.zeros([1, 1], runner.model_config.dtype)
    for batch in batches:
        *shape, width = batch["rope_emb"].shape
        if width < _MIN_ROTARY_WIDTH:
            padding = paddle.full([*shape, _MIN_ROTARY_WIDTH - width], np.nan, "float32")
            batch["rope_emb"] = paddle.concat([batch["rope_emb"], padding], axis=-1)
