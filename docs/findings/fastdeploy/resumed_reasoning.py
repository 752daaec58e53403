"""A request that is resumed after a preemption forgets that its reasoning has ended, and how much
of its reply it has written. Runs on a CPU."""

from collections import defaultdict
from unittest import mock

import _cpu  # noqa: F401
import paddle
from fastdeploy.engine.request import Request, RequestType
from fastdeploy.engine.sampling_params import SamplingParams
from fastdeploy.worker import gpu_model_runner as module

THINK_END, REPLYING = 9, 4  # The status is 0 only while the request still reasons.

batch = mock.MagicMock(**{"get_index_by_batch_id.return_value": 0})
tensors = defaultdict(mock.MagicMock, limit_think_status=paddle.to_tensor([[REPLYING]]))
batch.__getitem__.side_effect = tensors.__getitem__
runner = mock.MagicMock(share_inputs=batch, is_pooling_model=False)
runner.enable_mm = runner.enable_cache_manager_v1 = False
runner.model_config.configure_mock(eos_tokens_lens=1, think_end_id=THINK_END)

params = SamplingParams(max_tokens=20, response_max_tokens=3)
request = Request("A", prompt_token_ids=[5], sampling_params=params, eos_token_ids=[2])
request.enable_thinking, request.output_token_ids = True, [8, THINK_END, 7, 7]
request.task_type, request.idx, request.block_tables = RequestType.PREFILL, 0, [0]
request.prefill_start_index, request.prefill_end_index = 0, 5
with mock.patch.object(module, "async_set_value"):
    module.GPUModelRunner.insert_tasks_v1(runner, [request], 1)

assert tensors["limit_think_status"].item(), "it reasons again, so its reply limit no longer counts"
