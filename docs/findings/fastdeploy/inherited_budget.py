"""A completion request inherits the thinking budget of the chat request that had its row before.
Runs on a CPU."""

from collections import defaultdict
from unittest import mock

import _cpu  # noqa: F401
import paddle
from fastdeploy.engine.request import Request, RequestType
from fastdeploy.entrypoints.openai.protocol import ChatCompletionRequest, CompletionRequest
from fastdeploy.input.text_processor import TextProcessor
from fastdeploy.worker import gpu_model_runner as module

# This is a server without --reasoning-parser. Only its tokenizer is replaced.
processor = TextProcessor.__new__(TextProcessor)
processor.tokenizer, processor.generation_config = mock.MagicMock(), None
processor.reasoning_parser, processor.eos_token_ids = None, [2]
processor.messages2ids = lambda *arguments, **options: [5]

batch = mock.MagicMock(**{"get_index_by_batch_id.return_value": 0})
tensors = defaultdict(mock.MagicMock, max_think_lens=paddle.to_tensor([[-1]]))
batch.__getitem__.side_effect = tensors.__getitem__
runner = mock.MagicMock(share_inputs=batch, is_pooling_model=False)
runner.enable_mm = runner.enable_cache_manager_v1 = False
runner.model_config.configure_mock(eos_tokens_lens=1, think_end_id=9)

chat = ChatCompletionRequest(messages=[{"role": "user", "content": "Hi"}], reasoning_max_tokens=8)
completion = CompletionRequest(prompt=[5])
for fields in (chat.to_dict_for_infer("A"), completion.to_dict_for_infer("B", [5])):
    request = Request.from_dict(processor.process_request_dict(fields, 64))
    request.task_type, request.idx, request.block_tables = RequestType.PREFILL, 0, [0]
    request.prefill_start_index, request.prefill_end_index = 0, 1
    with mock.patch.object(module, "async_set_value"):
        module.GPUModelRunner.insert_tasks_v1(runner, [request], 1)

assert tensors["max_think_lens"].item() == -1, "the completion has the chat request's budget"
