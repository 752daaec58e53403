"""The whole of vLLM 0.29.0 with MTP: sound as it is, caught when changed, with true stand-ins."""

import json
import os
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from mtpcheck._internal.install.checkpoints import tiny_checkpoint
from mtpcheck._internal.install.engines import find_engine
from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.install.worker_process import RefusedError
from mtpcheck._internal.results.replay import EngineChoice
from mtpcheck._internal.scenarios.batch import BatchScenario, Op
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Request, Settings
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.scenarios.sampling import SamplingScenario
from mtpcheck._internal.search.judge import Judge

pytestmark = pytest.mark.engine

STEM = tuple(range(40, 74))
EVERYTHING = DecodingScenario(
    Settings(
        drafts=3, async_scheduling=True, graph_padding=True, chunk=17, prefix_cache=True,
        preemption=True, reorder=True, poison=True,
    ),
    (
        Request(STEM, 15, Params(logprobs=2)),
        Request(STEM[:14], 11, accept=(3, 0, 1)),
        Request((*STEM[:33], 9), 7, arrival=3),
    ),
)  # fmt: skip
CHUNKED = DecodingScenario(Settings(3, chunk=4), (Request((219, 101, 197, 230, 110, 13), 7),))
SHORTER_THAN_A_CHUNK = DecodingScenario(Settings(1, chunk=8, max_len=6), (Request((219, 101), 4),))
STOPPED_WITHIN_A_STEP = DecodingScenario(
    Settings(1), (Request((219,), 4, stop="token", stop_at=2),)
)
SAMPLED = SamplingScenario((Params(temperature=1.0),), drafts=2, rounds=8, variant="sampled drafts")
BANNING = SamplingScenario((Params(temperature=1.0, min_tokens=3, stop_token_ids=(3,)),), rounds=3)
REUSED_ROW = BatchScenario(
    (Op("add", "A"), Op("condense"), Op("finish", "A"), Op("add", "B", plain=True)),
    variant="run by the v2 runner",
)


def worker_for(engine, python, folder, **args):
    choice = EngineChoice(str(engine), str(python), args=args)
    return WorkerPool(find_engine(choice), folder / "worker.log", timeout=300)


def rules(worker, law, scenario):
    return [finding.rule for finding in Judge(worker, law).judge(scenario).findings]


def features_not_in_effect(worker, scenario):
    """Of a scenario that must pass, as must one of sampling."""
    judgement = Judge(worker, "decoding").judge(scenario)
    assert judgement.findings == []
    assert {"an accepted draft", "a rejected draft"} <= set(judgement.judged)
    assert rules(worker, "sampling", SAMPLED) == []
    assert rules(worker, "sampling", BANNING) == []
    assert "left to Triton's interpreter" not in worker.log.read_text()
    return {name for name, value in judgement.mix.items() if not value}


def test_the_default_runner_is_sound_with_every_feature(vllm_python, tmp_path):
    with worker_for("vllm", vllm_python, tmp_path) as worker:
        assert features_not_in_effect(worker, EVERYTHING) == {"draft_logprobs", "reorder"}
        assert rules(worker, "decoding", CHUNKED) == []
        assert rules(worker, "decoding", SHORTER_THAN_A_CHUNK) == []
        assert rules(worker, "decoding", STOPPED_WITHIN_A_STEP) == []
        assert worker.facts["runner"].startswith("vllm.v1.worker.gpu.model_runner")


def test_the_older_runner_is_sound_but_for_its_drafts_after_a_chunk(vllm_python, tmp_path):
    whole = replace(EVERYTHING, settings=replace(EVERYTHING.settings, chunk=0))
    with worker_for("vllm", vllm_python, tmp_path, runner="v1") as worker:
        assert features_not_in_effect(worker, whole) == {"draft_logprobs", "chunked_prefill"}
        assert rules(worker, "decoding", CHUNKED) == ["wrong-draft"]
        assert worker.facts["runner"] == "vllm.v1.worker.gpu_model_runner"


def test_mistakes_are_caught_and_a_want_of_a_gpu_is_none(scratch_copy, vllm_python, tmp_path):
    def swap(old, new):
        return lambda text: text.replace(old, new, 1)

    folder = "v1/worker/gpu"
    biased = "self.logit_bias_state.add_request("
    blocks = "    if use_block_verification:\n        assert synthetic"
    draws_again = swap("tl.log(u) + draft_logprob", "tl.log(u)")
    wants_a_gpu = swap(
        blocks, f"    if use_block_verification:\n        torch.cuda.init()\n{blocks}"
    )
    changes = {
        f"{folder}/spec_decode/autoregressive/speculator.py": swap(
            "target_seq_len - num_rejected", "target_seq_len"
        ),
        f"{folder}/spec_decode/rejection_sampler_utils.py": lambda t: wants_a_gpu(draws_again(t)),
        f"{folder}/sample/sampler.py": swap(biased, f"sampling_params.logit_bias and {biased}"),
    }
    root = scratch_copy(find_engine(EngineChoice("vllm", str(vllm_python))).package, changes)
    with worker_for(root, vllm_python, tmp_path) as worker:
        assert rules(worker, "decoding", EVERYTHING) == ["wrong-draft"]
        assert rules(worker, "sampling", SAMPLED) == ["biased"]
        assert rules(worker, "batch", REUSED_ROW) == ["wrong-input"]
        with pytest.raises(RefusedError, match="needs more of a GPU"):
            Judge(worker, "sampling").judge(replace(SAMPLED, variant="block verification"))


def test_the_stand_ins_agree_with_the_kernels_in_tritons_interpreter(vllm_python, tmp_path):
    here = Path(__file__).with_name("scripts")
    env = {**os.environ, "PYTHONPATH": str(here.parent / "harness"), "OMP_NUM_THREADS": "1"}
    env |= {"HF_HUB_OFFLINE": "1", "DO_NOT_TRACK": "1"}
    command = [vllm_python, here / "audit_vllm.py", tmp_path, tiny_checkpoint()]
    done = subprocess.run(
        command, env=env, cwd=tmp_path, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stderr[-4000:]
    audit = json.loads((tmp_path / "audit.json").read_text())
    assert audit["differed"] == {}
    deciding = {
        "_rejection_kernel",
        "rejection_random_sample_kernel",
        "_compute_slot_mappings_kernel",
    }
    assert deciding <= audit["agreed"].keys()
    assert max(audit["errors"].values()) < 1e-5
