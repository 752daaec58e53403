"""The known bugs of vLLM 0.29.0 are found by source checks and by laws, and vanish once fixed."""

import re

import pytest

from mtpcheck._internal.install.engines import find_engine
from mtpcheck._internal.results.replay import EngineChoice

pytestmark = pytest.mark.engine

SINK = "model_executor/layers/attention/static_sink_attention.py"
RUNNER = "v1/worker/gpu_model_runner.py"
SINK_CHECKS = (
    "--checks",
    "aliasing,init,metadata",
    "--profile",
    "quick",
    "--engine-arg",
    "runner=v1",
)


def give_the_drafter_a_shallow_copy(text):
    return re.sub(r"(spec_decode_common_attn_metadata = )cm\n", r"\1copy(cm)\n", text)


def fix_sink_layer(text):
    private_copy = (
        "            common_attn_metadata = copy.copy(common_attn_metadata)\n"
        "            common_attn_metadata.seq_lens = common_attn_metadata.seq_lens.clone()\n"
    )
    late_init = "        CustomOp.__init__(self)\n"
    text = text.replace("import functools\n", "import copy\nimport functools\n")
    text = re.sub(r"(?m)^(?= +common_attn_metadata\.seq_lens\[:\])", private_copy, text)
    # Attention's constructor reaches CustomOp's through super(), so the late call can go.
    return text.replace(late_init, "")


@pytest.fixture(scope="module")
def package(vllm_python):
    return find_engine(EngineChoice("vllm", str(vllm_python))).package


@pytest.fixture(scope="module")
def release_run(checked, vllm_python):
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


def sink_findings(done):
    return {(f.check, f.rule, f.line) for f in done.run.findings if f.path == f"vllm/{SINK}"}


IN_PLACE = {("aliasing", "shared-write", 86), ("metadata", "shared-write", 86)}
REBOUND = {
    (check, "shared-rebind", line) for check in ("aliasing", "metadata") for line in (92, 100)
}
WIPED = {("init", "reset-by-base", 155), ("metadata", "wiped-members", 155)}


def test_a_run_with_errors_exits_with_1(release_run):
    assert release_run.returncode == 1


def test_source_checks_and_laws_find_the_same_lines_in_the_sink_layer(release_run):
    assert sink_findings(release_run) >= IN_PLACE | REBOUND | WIPED


def test_the_findings_in_the_sink_layer_are_errors(release_run):
    assert {f.line for f in release_run.run.errors if f.check == "aliasing"} >= {86, 92, 100}
    assert {f.line for f in release_run.run.errors if f.check == "metadata"} == {86, 92, 100, 155}


def test_the_result_names_the_release_and_the_device(release_run):
    assert (release_run.run.engine.version, release_run.run.engine.device) == ("0.29.0", "cpu")


def test_the_builders_of_other_backends_are_checked(release_run):
    [builders] = [n.text for c in release_run.run.checks for n in c.notes if n.label == "builders"]
    assert {"flash_attn", "gdn_attn", "triton_mla"} <= set(builders.split(", "))


def test_making_the_builders_contacts_no_other_host(release_run):
    assert "keeps vLLM from reaching" not in (release_run.out / "worker.log").read_text()


def test_the_batch_law_finds_only_the_two_bugs_in_the_allowed_tokens_mask(release_run):
    assert {(f.rule, f.subject) for f in release_run.run.findings if f.check == "batch"} == {
        ("wrong-owner", "allowed_token_ids_mask_cpu_tensor in swap"),
        ("leftover", "allowed_token_ids_mask_cpu_tensor"),
    }


@pytest.fixture(scope="module")
def partly_fixed_root(scratch_copy, package):
    return scratch_copy(package, {RUNNER: give_the_drafter_a_shallow_copy})


@pytest.fixture(scope="module")
def partly_fixed_run(checked, partly_fixed_root, vllm_python):
    return checked("run", partly_fixed_root, "--python", vllm_python, *SINK_CHECKS)


@pytest.mark.slow
def test_a_checkout_is_imported_in_place_of_the_installed_wheel(
    partly_fixed_root, partly_fixed_run
):
    assert partly_fixed_run.run.engine.imported == str(partly_fixed_root.resolve() / "vllm")


@pytest.mark.slow
def test_a_shallow_copy_fixes_the_rebinding_but_not_the_write_in_place(partly_fixed_run):
    assert sink_findings(partly_fixed_run) >= IN_PLACE
    assert not sink_findings(partly_fixed_run) & REBOUND


def test_the_fixed_sink_layer_passes(checked, scratch_copy, package, vllm_python):
    root = scratch_copy(package, {RUNNER: give_the_drafter_a_shallow_copy, SINK: fix_sink_layer})
    done = checked("run", root, "--python", vllm_python, *SINK_CHECKS)
    assert sink_findings(done) == set()
    assert done.verdicts["metadata"] == "pass"
