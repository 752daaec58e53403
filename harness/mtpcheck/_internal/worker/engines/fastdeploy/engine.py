"""FastDeploy's scheduler, runner and token processor, which take turns in one thread."""

import os
import pickle
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any
from unittest import mock

import paddle
from fastdeploy.engine.sched.resource_manager_v1 import ResourceManagerV1
from fastdeploy.output.token_processor import TokenProcessor

from mtpcheck._internal.worker.engines.fastdeploy.operators.output import MAILBOX, Message
from mtpcheck._internal.worker.engines.fastdeploy.operators.tensors import shared
from mtpcheck._internal.worker.engines.fastdeploy.runner import insert

_NO_RESERVE = {"FD_INIT_NEW_TOKEN_RATIO": "0", "FD_MIN_NEW_TOKEN_RATIO": "0"}


class Engine:
    def __init__(self, runner: Any, blocks: int | None) -> None:
        """With `blocks`, only so many are free, and the scheduler keeps none back for growth."""
        self.runner, config = runner, runner.fd_config
        rows = config.scheduler_config.max_num_seqs
        with mock.patch.dict(os.environ, _NO_RESERVE if blocks else {}):
            self.scheduler = ResourceManagerV1(rows, config, 1, "mixed")
        self._pool = pool = self.scheduler.cache_manager
        self._blocks = min(blocks or pool.num_gpu_blocks, pool.num_gpu_blocks)
        pool.allocate_gpu_blocks(pool.num_gpu_blocks - self._blocks)
        self.scheduler.finish_execution_pool = self.scheduler.async_preprocess_pool = _Inline()
        device = paddle.device.get_device()
        self._processor = TokenProcessor(config, self, None, None)  # it selects the CPU
        paddle.device.set_device(device)
        self._processor.set_resource_manager(self.scheduler)
        # Prometheus gauges are made once in a process, for the draft length of its first engine.
        self._processor._record_speculative_decoding_metrics = lambda counts: None
        self._results: list[Any] = []
        self._rows = 0
        MAILBOX.clear()

    def schedule(self) -> list[Any]:
        """The worker gets a copy of the tasks, as it does through its queue."""
        tasks = self.scheduler.schedule()
        tasks = tasks[0] if isinstance(tasks, tuple) else tasks
        if len(tasks):
            self.scheduler.get_real_bsz()
            self._rows = self.scheduler.real_bsz
            insert(self.runner, pickle.loads(pickle.dumps(tasks)), self._rows)
        return list(tasks)

    def execute(self) -> list[Any]:
        """One step, and the results that the API server would get during it."""
        if self._rows:
            self.runner.execute_model(None, self._rows)
        while MAILBOX:
            self._receive(MAILBOX.pop(0))
        results, self._results = self._results, []
        return results

    def held_blocks(self) -> int:
        """The prefix cache keeps blocks until others need them."""
        self._pool.can_allocate_gpu_blocks(self._blocks)
        return int(self._blocks - len(self._pool.gpu_free_block_list))

    def put_results(self, results: list[Any]) -> None:
        """The token processor calls this."""
        self._results += results

    def _receive(self, message: Message) -> None:
        for name, values in vars(message).items():
            if values is not None:
                buffer = shared(getattr(self._processor, f"output_{name}"))
                assert buffer is not None
                buffer.reshape(-1)[: values.size] = values.ravel()
        self._processor._process_batch_output()


class _Inline:
    """A thread pool that does its work at once."""

    def submit(self, function: Callable[..., Any], *args: Any) -> "Future[Any]":
        future: Future[Any] = Future()
        future.set_result(function(*args))
        return future
