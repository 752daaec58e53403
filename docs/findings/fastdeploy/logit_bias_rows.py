"""A logit bias lands on another row if an earlier row has stopped. Runs on a CPU."""

from unittest import mock

import _cpu  # noqa: F401
from fastdeploy.model_executor.logits_processor.builtin import LogitBiasLogitsProcessor

processor = LogitBiasLogitsProcessor(mock.Mock())
# Logits keep a row for every slot, stopped or not. Only the request in slot 1 has a bias.
batch = {"stop_flags": [True, False], "logits_processors_args": [{}, {"logit_bias": {3: 4.0}}]}
processor.update_state(batch)
assert processor.batch_ids == [1], f"the bias of row 1 goes to row {processor.batch_ids[0]}"
