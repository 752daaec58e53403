"""The vLLM adapter on a GPU, where nothing stands in."""

import pytest

from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install.environments import python_for

pytestmark = pytest.mark.engine

#: The older runner drafts wrongly after a chunk of a prompt; see docs/findings.md.
WHOLE_PROMPTS = ("--engine-arg", "long_prefill_token_threshold=0")


@pytest.mark.parametrize(
    ("release", "runner", "more"), [("0.35.0", "v2", ()), ("0.29.0", "v1", WHOLE_PROMPTS)]
)
def test_decoding_and_sampling_hold(gpu, checked, release, runner, more):
    try:
        python = python_for(f"vllm@{release}")
    except UsageError as error:
        pytest.skip(f"not run: vLLM {release} cannot be installed here: {error}")
    done = checked(
        *("run", "vllm", "--python", python, "--device", gpu, "--profile", "quick"),
        *("--checks", "decoding,sampling", "--engine-arg", f"runner={runner}", *more),
    )
    assert (done.run.engine.device, list(done.run.engine.stand_ins)) == ("cuda", [])
    assert done.verdicts == {"decoding": "pass", "sampling": "pass"}, done.stdout
