"""Runs FastDeploy's scheduler, model runner and token processor in turn, in one thread."""

import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import Any
from unittest import mock

import paddle

from mtpcheck._internal.worker.engines.definitions import find
from mtpcheck._internal.worker.engines.fastdeploy.blame import Absent, shortcomings_as_unsupported
from mtpcheck._internal.worker.engines.fastdeploy.operators.output import OUTPUT_QUEUE, Message
from mtpcheck._internal.worker.engines.fastdeploy.operators.tensors import shared
from mtpcheck._internal.worker.engines.fastdeploy.runner import execute, insert_tasks
from mtpcheck._internal.worker.engines.inline_executor import InlineExecutor
from mtpcheck._internal.worker.engines.reflection import member, overwrite

_Scheduler = find("fastdeploy.engine.sched.resource_manager_v1", "ResourceManagerV1", "schedule")
_Processor = find("fastdeploy.output.token_processor", "TokenProcessor", "set_resource_manager")
#: With these, the scheduler reserves no blocks for the tokens that running requests will add.
_NO_RESERVE = {
    "FD_INIT_NEW_TOKEN_RATIO": "0",
    "FD_MIN_NEW_TOKEN_RATIO": "0",
    "FD_RESERVE_OUTPUT_BLOCK_NUM_FOR_DECODE_WHEN_SCHEDULE_NEW_PREFILL": "0",
}


class Engine:
    """FastDeploy without its API server. Each step is a call of `schedule`, then of `execute`."""

    @shortcomings_as_unsupported()
    def __init__(self, config: Any, runner: Any, blocks: int | None) -> None:
        """Build a scheduler and a token processor around `runner`, from the scheduler's config.

        If `blocks` is given, only that many KV blocks are free, and the scheduler reserves none for
        running requests. This forces preemption.
        """
        self.config, self.runner = config, runner
        rows = config.scheduler_config.max_num_seqs
        with mock.patch.dict(os.environ, _NO_RESERVE) if blocks else nullcontext():
            self.scheduler = _Scheduler(rows, config, 1, "mixed")
        self._pool = pool = self.scheduler.cache_manager
        self._blocks = min(blocks or pool.num_gpu_blocks, pool.num_gpu_blocks)
        self._withhold_blocks()
        for name, value in vars(self.scheduler).items():
            if isinstance(value, ThreadPoolExecutor):
                setattr(self.scheduler, name, InlineExecutor())
        device = paddle.device.get_device()
        absent = Absent("the queue to the workers"), Absent("the link to other nodes")
        self._processor = _Processor(config, self, *absent)  # This selects the CPU.
        paddle.device.set_device(device)
        self._processor.set_resource_manager(self.scheduler)
        # FastDeploy makes its Prometheus gauges once per process, for the draft length of the
        # first engine. They would not fit a later engine, so nothing is recorded.
        recorder, role = "_record_speculative_decoding_metrics", "spec_decode_efficiency"
        overwrite(self._processor, recorder, lambda *counts: None, role)
        self._process = member(
            self._processor, "_process_batch_output", "output_tokens", "tasks_list"
        )
        self._results: list[Any] = []
        self._rows = 0
        OUTPUT_QUEUE.clear()

    @staticmethod
    def can_abort() -> bool:
        """In some commits an abort is not a call, but a part of the loop that reads a socket."""
        return hasattr(_Scheduler, "add_abort_req_ids")

    def abort(self, name: str) -> None:
        member(self.scheduler, "add_abort_req_ids")(name)

    @shortcomings_as_unsupported()
    def schedule(self) -> list[Any]:
        """Run the scheduler, insert its tasks into the runner, and return them.

        The runner gets a pickled copy, as it would through the queue between the two processes.
        """
        tasks = self.scheduler.schedule()
        tasks = tasks[0] if isinstance(tasks, tuple) else tasks
        if len(tasks):
            self.scheduler.get_real_bsz()
            self._rows = self.scheduler.real_bsz
            insert_tasks(self.runner, pickle.loads(pickle.dumps(tasks)), self._rows)
        return list(tasks)

    @shortcomings_as_unsupported()
    def execute(self) -> list[Any]:
        """Run one step, and return the results that the API server would get during it."""
        if self._rows or self.runner.parallel_config.use_ep:
            execute(self.runner, self._rows)
        while OUTPUT_QUEUE:
            self._receive(OUTPUT_QUEUE.pop(0))
        results, self._results = self._results, []
        return results

    def held_blocks(self) -> int:
        """Count the KV blocks that are not free.

        The prefix cache keeps blocks until they are needed, so this first asks for all blocks.
        """
        self._pool.can_allocate_gpu_blocks(self._blocks)
        return int(self._blocks - len(self._pool.gpu_free_block_list))

    @shortcomings_as_unsupported()
    def reset_prefix_cache(self) -> None:
        """Forget all cached blocks, as the engine does when it pauses for an update of weights."""
        member(self._pool, "reset", "node_map", "radix_tree_root")()
        self._withhold_blocks()

    def _withhold_blocks(self) -> None:
        self._pool.allocate_gpu_blocks(self._pool.num_gpu_blocks - self._blocks)

    def put_results(self, results: list[Any]) -> None:
        """Collect results. The token processor calls this, as it would call its output queue."""
        self._results += results

    def _receive(self, message: Message) -> None:
        """Copy a message into the token processor's buffers, and let the processor handle it."""
        for name, values in vars(message).items():
            if values is not None:
                buffer = shared(getattr(self._processor, f"output_{name}"))
                assert buffer is not None
                buffer.reshape(-1)[: values.size] = values.ravel()
        self._process()
