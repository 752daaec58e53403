"""The real vLLM 0.29.0: its known bugs are found twice over, and are gone from a mended copy."""

import re

import pytest

from mtpcheck._internal.install.engines import find_engine
from mtpcheck._internal.results.replay import EngineChoice

pytestmark = pytest.mark.engine

SINK = "model_executor/layers/attention/static_sink_attention.py"
RUNNER = "v1/worker/gpu_model_runner.py"
ON_SINK = ("--checks", "aliasing,init,metadata", "--profile", "quick", "--engine-arg", "runner=v1")


def keep_a_shallow_copy(text):
    return re.sub(r"(spec_decode_common_attn_metadata = )cm\n", r"\1copy(cm)\n", text)


def mend_the_sink(text):
    private = (
        "            common_attn_metadata = copy.copy(common_attn_metadata)\n"
        "            common_attn_metadata.seq_lens = common_attn_metadata.seq_lens.clone()\n"
    )
    late = "        CustomOp.__init__(self)\n"
    text = text.replace("import functools\n", "import copy\nimport functools\n")
    text = re.sub(r"(?m)^(?= +common_attn_metadata\.seq_lens\[:\])", private, text)
    # Attention's constructor reaches CustomOp's through super(), so the late call can go.
    return text.replace(late, "")


@pytest.fixture(scope="module")
def package(vllm_python):
    return find_engine(EngineChoice("vllm", str(vllm_python))).package


@pytest.fixture(scope="module")
def found(checked, vllm_python):
    return checked(
        "run",
        "vllm",
        "--python",
        vllm_python,
        "--profile",
        "quick",
        "--checks",
        "aliasing,init,batch,metadata",
    )


def on_the_sink(done):
    return {(f.check, f.rule, f.line) for f in done.run.findings if f.path == f"vllm/{SINK}"}


IN_PLACE = {("aliasing", "shared-write", 86), ("metadata", "shared-write", 86)}
REBOUND = {
    (check, "shared-rebind", line) for check in ("aliasing", "metadata") for line in (92, 100)
}
WIPED = {("init", "reset-by-base", 155), ("metadata", "wiped-members", 155)}


def test_source_checks_and_laws_agree_on_the_sink(found):
    assert found.returncode == 1
    assert on_the_sink(found) >= IN_PLACE | REBOUND | WIPED
    assert {f.line for f in found.run.errors if f.check == "aliasing"} >= {86, 92, 100}
    assert {f.line for f in found.run.errors if f.check == "metadata"} == {86, 92, 100, 155}
    assert (found.run.engine.version, found.run.engine.device) == ("0.29.0", "cpu")


def test_making_every_builder_asks_for_no_other_host(found):
    [builders] = [n.text for c in found.run.checks for n in c.notes if n.label == "builders"]
    assert {"flash_attn", "gdn_attn", "triton_mla"} <= set(builders.split(", "))
    assert "keeps vLLM from reaching" not in (found.out / "worker.log").read_text()


def test_the_batch_has_only_the_two_bugs_of_the_allowed_tokens(found):
    assert {(f.rule, f.subject) for f in found.run.findings if f.check == "batch"} == {
        ("wrong-owner", "allowed_token_ids_mask_cpu_tensor in swap"),
        ("leftover", "allowed_token_ids_mask_cpu_tensor"),
    }


def test_a_shallow_copy_is_half_a_cure(checked, scratch_copy, package, vllm_python):
    root = scratch_copy(package, {RUNNER: keep_a_shallow_copy})
    done = checked("run", root, "--python", vllm_python, *ON_SINK)
    assert done.run.engine.imported == str(root.resolve() / "vllm")
    assert on_the_sink(done) >= IN_PLACE
    assert not on_the_sink(done) & REBOUND


def test_the_mended_sink_passes(checked, scratch_copy, package, vllm_python):
    root = scratch_copy(package, {RUNNER: keep_a_shallow_copy, SINK: mend_the_sink})
    done = checked("run", root, "--python", vllm_python, *ON_SINK)
    assert on_the_sink(done) == set()
    assert done.verdicts["metadata"] == "pass"
