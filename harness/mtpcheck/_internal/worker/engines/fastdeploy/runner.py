"""FastDeploy's GPU model runner, with its proposer and KV caches, ready for tasks."""

from typing import Any

import numpy as np
import paddle
from fastdeploy.engine import request as requests
from fastdeploy.engine.sched import resource_manager_v1
from fastdeploy.model_executor import utils as model_utils
from fastdeploy.model_executor.layers.sample import logprobs
from fastdeploy.spec_decode import mtp
from fastdeploy.worker import gpu_model_runner

from mtpcheck._internal.worker.engines.fastdeploy.networks import Networks
from mtpcheck._internal.worker.engines.fastdeploy.operators.framework import RankKernel

_NARROWEST_ROTARY_TABLE = 32


class _Signal:
    """A value that FastDeploy's processes would share."""

    def __init__(self, array: Any, **rest: Any) -> None:
        self.value = np.array(array)


def make_runner(config: Any, networks: Networks, on_gpu: bool, reorder: bool = False) -> Any:
    for module in (gpu_model_runner, mtp, resource_manager_v1):
        module.IPCSignal = _Signal
    gpu_model_runner.get_model_loader = mtp.get_model_loader = lambda load_config: networks
    if not on_gpu:
        model_utils._support_new_h2d = False  # or the loader starts a process to find out
    paddle.set_default_dtype(config.model_config.dtype)
    runner = gpu_model_runner.GPUModelRunner(config, "gpu:0" if on_gpu else "cpu", 0, 0, 0)
    runner.encoder_cache = None
    batch = runner.share_inputs
    if runner.speculative_decoding:
        batch["draft_logits"] = paddle.zeros(
            [len(batch["draft_logits"]), networks.width], "float32"
        )
    runner.load_model()
    runner.update_share_input_block_num(config.cache_config.total_block_num)
    runner.attn_backends[0].enable_ids_reorder = reorder
    if not on_gpu:
        _fit_to_host(runner)
    return runner


def insert(runner: Any, tasks: Any, rows: int) -> None:
    if isinstance(tasks, list) and hasattr(requests, "BatchRequest"):
        listed, tasks = tasks, requests.BatchRequest()
        for task in listed:
            tasks.add_request(task)
    runner.insert_tasks_v1(tasks, rows)


def _fit_to_host(runner: Any) -> None:
    """The kernels take only 16-bit values and large heads, and two places in Python know that."""
    logprobs.count_greater_kernel = RankKernel()
    batches = [runner.share_inputs]
    if runner.proposer:
        batches.append(drafter := runner.proposer.model_inputs)
        drafter["target_hidden_states"] = paddle.zeros([1, 1], runner.model_config.dtype)
    for batch in batches:
        *shape, width = batch["rope_emb"].shape
        if width < _NARROWEST_ROTARY_TABLE:
            spare = paddle.full([*shape, _NARROWEST_ROTARY_TABLE - width], np.nan, "float32")
            batch["rope_emb"] = paddle.concat([batch["rope_emb"], spare], axis=-1)
