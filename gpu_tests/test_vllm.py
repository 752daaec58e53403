"""The vLLM adapter on a GPU, where it needs no stand-ins."""

import pytest

from mtpcheck._internal.install.cache import recipe_of
from mtpcheck._internal.install.environments import python_for
from mtpcheck._internal.worker.engines.vllm.host import STAND_INS

pytestmark = pytest.mark.engine

#: Turns chunked prefill off, as the v1 runner drafts wrongly after a chunk; see docs/findings.md.
WHOLE_PROMPTS = ("--engine-arg", "long_prefill_token_threshold=0")


@pytest.mark.parametrize(
    ("release", "runner", "options"), [("0.36.0", "v2", ()), ("0.29.0", "v1", WHOLE_PROMPTS)]
)
def test_decoding_and_sampling_pass_without_stand_ins(gpu, checked, release, runner, options):
    if recipe_of("envs", f"vllm-{release}") is None:  # Installing it would use up a night's time.
        pytest.skip(f"not run: it needs `mtpcheck setup vllm@{release}`")
    python = python_for(f"vllm@{release}")
    done = checked(
        *("run", "vllm", "--python", python, "--device", gpu, "--profile", "quick"),
        *("--checks", "decoding,sampling", "--engine-arg", f"runner={runner}", *options),
    )
    assert done.run.engine.device == "cuda"
    assert set(done.run.engine.stand_ins).isdisjoint(STAND_INS)
    assert done.verdicts == {"decoding": "pass", "sampling": "pass"}, done.stdout
