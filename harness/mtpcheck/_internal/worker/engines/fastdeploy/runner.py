"""Builds FastDeploy's `GPUModelRunner`, with its proposer and KV caches, ready for tasks."""

from typing import Any

import numpy as np
import paddle
from fastdeploy.engine import request as requests
from fastdeploy.engine.sched import resource_manager_v1
from fastdeploy.model_executor import utils as model_utils
from fastdeploy.model_executor.layers.sample import logprobs
from fastdeploy.spec_decode import mtp
from fastdeploy.worker import gpu_model_runner

from mtpcheck._internal.worker.engines.fastdeploy.model_loaders import ModelLoader
from mtpcheck._internal.worker.engines.fastdeploy.operators.framework import RankKernel

_MIN_ROTARY_WIDTH = 32


class _LocalSignal:
    """Replaces `IPCSignal`, an array that FastDeploy's processes share, with a private array."""

    def __init__(self, array: Any, **rest: Any) -> None:
        self.value = np.array(array)


def make_runner(config: Any, loader: ModelLoader, on_gpu: bool, reorder: bool = False) -> Any:
    """Build a runner on the models of `loader`. With `reorder`, it reorders its batch's rows."""
    for module in (gpu_model_runner, mtp, resource_manager_v1):
        module.IPCSignal = _LocalSignal
    gpu_model_runner.get_model_loader = mtp.get_model_loader = lambda load_config: loader
    if not on_gpu:
        model_utils._support_new_h2d = False  # Else the loader starts a process to find out.
    paddle.set_default_dtype(config.model_config.dtype)
    runner = gpu_model_runner.GPUModelRunner(config, "gpu:0" if on_gpu else "cpu", 0, 0, 0)
    runner.encoder_cache = None
    batch = runner.share_inputs
    if runner.speculative_decoding:
        batch["draft_logits"] = paddle.zeros(
            [len(batch["draft_logits"]), loader.padded_vocab_size], "float32"
        )
    runner.load_model()
    runner.update_share_input_block_num(config.cache_config.total_block_num)
    runner.attn_backends[0].enable_ids_reorder = reorder
    if not on_gpu:
        _fit_to_host(runner)
    return runner


def insert_tasks(runner: Any, tasks: Any, rows: int) -> None:
    """Give tasks to the runner. Newer commits take a `BatchRequest`, and older ones a list."""
    if isinstance(tasks, list) and hasattr(requests, "BatchRequest"):
        task_list, tasks = tasks, requests.BatchRequest()
        for task in task_list:
            tasks.add_request(task)
    runner.insert_tasks_v1(tasks, rows)


def _fit_to_host(runner: Any) -> None:
    """Adapt a runner to a tiny float32 model on the CPU.

    The kernels take only 16-bit values and large heads. FastDeploy's Python code relies on that in
    two places: the dtype of the drafter's hidden states, and the width of the rotary table. The
    Triton kernel that ranks logprobs is replaced here too.
    """
    logprobs.count_greater_kernel = RankKernel()
    batches = [runner.share_inputs]
    if runner.proposer:
        drafter = runner.proposer.model_inputs
        batches.append(drafter)
        drafter["target_hidden_states"] = paddle.zeros([1, 1], runner.model_config.dtype)
    for batch in batches:
        *shape, width = batch["rope_emb"].shape
        if width < _MIN_ROTARY_WIDTH:
            padding = paddle.full([*shape, _MIN_ROTARY_WIDTH - width], np.nan, "float32")
            batch["rope_emb"] = paddle.concat([batch["rope_emb"], padding], axis=-1)
