"""A request that is resumed after a preemption starts its seed again, and loses its output from
the history that penalties read. Runs on a CPU."""

from collections import defaultdict
from unittest import mock

import _cpu  # noqa: F401
import paddle
from fastdeploy.engine.request import Request, RequestType
from fastdeploy.engine.sampling_params import SamplingParams
from fastdeploy.worker import gpu_model_runner as module


class OneRow(defaultdict):
    def get_index_by_batch_id(self, position):
        return 0


def write(cells, value):
    cells[...] = paddle.to_tensor(value) if isinstance(cells, paddle.Tensor) else value


batch = OneRow(mock.MagicMock)
batch["infer_seed"] = paddle.to_tensor([[7 + 2 * 4]])  # it has moved on by 4 for each token
batch["token_ids_all"] = paddle.to_tensor([[5, 6, 8, 9, -1]])
runner = mock.MagicMock(share_inputs=batch, enable_mm=False, enable_cache_manager_v1=False)
runner.model_config.eos_tokens_lens = 1

params = SamplingParams(seed=7, max_tokens=4)
request = Request("A", prompt_token_ids=[5, 6], sampling_params=params, eos_token_ids=[2])
request.task_type, request.idx, request.block_tables = RequestType.PREFILL, 0, [0]
request.output_token_ids, request.prefill_start_index, request.prefill_end_index = [8, 9], 0, 4
with mock.patch.object(module, "async_set_value", write):
    module.GPUModelRunner.insert_tasks_v1(runner, [request], 1)

seed, history = batch["infer_seed"].item(), batch["token_ids_all"][0].tolist()
problems = [f"its third token is drawn with the seed {seed}, as its first was"] * (seed == 7)
problems += [f"its history is {history}, without 8 and 9"] * (history[2:4] != [8, 9])
assert not problems, "; ".join(problems)
