"""With MTP, min_p and logits processors are ignored, and raw logprobs are not raw. Runs on a CPU.

The operators are mocks. That for penalties changes the logits in place, as its declaration says.
"""

from unittest import mock

import _cpu  # noqa: F401
import paddle
from fastdeploy.model_executor.layers.sample import sampler as module


def penalise(history, lengths, logits, *settings):
    logits[0, 0] -= 2
    return logits


class Settings:
    def __getattr__(self, name):
        read.add(name)
        return mock.MagicMock()


read = set()
report = mock.Mock(return_value=(None, None))
sampler = mock.MagicMock(enf_gen_phase_tag=False, spec_method=module.SpecMethod.MTP)
sampler.verify_strategy = module.VerifyStrategy.TARGET_MATCH
sampler._verify_and_sample = lambda *a: module.SpeculativeSampler._verify_and_sample(sampler, *a)
with mock.patch.multiple(
    module,
    create=True,
    apply_speculative_penalty_multi_scores=penalise,
    build_sampling_params=lambda *a: (None, None, None),
    top_k_top_p_sampling=lambda *a, **k: (None, None),
    build_output_logprobs=report,
):
    arguments = (paddle.zeros([1, 4]), Settings(), 64, mock.MagicMock(), 1, 8)
    module.SpeculativeSampler.forward_cuda(sampler, *arguments)

problems = [f"{name} is never read" for name in ("min_p", "logits_processors") if name not in read]
if any(logits := report.call_args.args[0].tolist()[0]):
    problems.append(f"logprobs are taken from {logits}, after the penalty")
assert not problems, problems
