"""The vLLM adapter on a GPU, where nothing stands in."""

import pytest

from mtpcheck.backends._environments import vllm_python

pytestmark = pytest.mark.engine


@pytest.mark.parametrize(("release", "runner"), [("0.35.0", "v2"), ("0.29.0", "v1")])
def test_decoding_and_sampling_hold(gpu, checked, release, runner):
    done = checked(
        *("run", "vllm", "--python", vllm_python(release), "--device", gpu, "--profile", "quick"),
        *("--checks", "decoding,sampling", "--engine-arg", f"runner={runner}"),
    )
    assert (done.run.engine.device, list(done.run.engine.stand_ins)) == ("cuda", [])
    assert done.verdicts == {"decoding": "pass", "sampling": "pass"}, done.stdout
