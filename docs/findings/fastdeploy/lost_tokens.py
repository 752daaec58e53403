"""With draft logprobs, tokens wait for the drafter's message, and are lost when it sends none.

The drafter sits out a request's last steps, so the last tokens of an output go. Runs on a CPU.
"""

from types import SimpleNamespace
from unittest import mock

import _cpu  # noqa: F401
from fastdeploy.output.token_processor import TokenProcessor

sent = []
processor = mock.Mock(use_logprobs=True, enable_draft_logprob=True)
processor.cached_generated_tokens.put_results = sent.extend
for token, finished in (37, False), (2, True):  # two steps of the target, and none of the drafter
    TokenProcessor.postprocess(processor, [SimpleNamespace(token=token, finished=finished)], 3)
tokens = [result.token for result in sent]
assert tokens == [37, 2], f"the client gets {tokens}, not [37, 2]"
