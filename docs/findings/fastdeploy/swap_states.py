"""swap_states leaves three per-request fields behind. Runs on a CPU."""

import inspect

import _cpu  # noqa: F401
import paddle
from fastdeploy.worker.input_batch import InputBatch


class TwoRows(InputBatch):
    """Every field is [0, 1] when it is first read."""

    speculative_decoding = enable_mm = False

    def __init__(self):
        self.index_to_batch_id = {0: 0, 1: 1}
        self.top_k_list, self.min_p_list = [0, 1], [0, 1]

    def __getattr__(self, name):
        return vars(self).setdefault(name, paddle.arange(2))


batch = TwoRows()
batch.swap_states(0, 1)
fields = ("temperature", "logits_processors_args", "max_reply_lens", "req_ids")
behind = [name for name in fields if batch[name].tolist() == [0, 1]]
problems = [f"not swapped: {behind}"] * bool(behind)
source = inspect.getsource(InputBatch)
if "self.share_inputs[" in source and "self.share_inputs =" not in source:
    problems.append("for a multimodal model it reads share_inputs, which is never set")
assert not problems, "; ".join(problems)
