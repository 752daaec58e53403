"""The laws that generate tokens pass on vLLM 0.29.0 with MTP, and catch bugs injected into it."""

import json
import os
import subprocess
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import pytest

import mtpcheck
from mtpcheck._internal.install.checkpoints import tiny_checkpoint
from mtpcheck._internal.install.engines import find_engine
from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.install.worker_process import RefusedError
from mtpcheck._internal.results.replay import EngineChoice
from mtpcheck._internal.scenarios.batch import BatchScenario, Op
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Request, Settings
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.scenarios.request_options import RequestOptions
from mtpcheck._internal.scenarios.sampling import HostileRow, SamplingScenario
from mtpcheck._internal.search.judge import Judge

pytestmark = pytest.mark.engine

SHARED_PREFIX = tuple(range(40, 74))
ALL_FEATURES = DecodingScenario(
    Settings(
        drafts=3, async_scheduling=True, graph_padding=True, chunk=17, prefix_cache=True,
        preemption=True, reorder=True, poison=True,
    ),
    (
        Request(SHARED_PREFIX, 15, Params(logprobs=2)),
        Request(SHARED_PREFIX[:14], 11, accept=(3, 0, 1)),
        Request((*SHARED_PREFIX[:33], 9), 7, arrival=3),
    ),
)  # fmt: skip
CHUNKED = DecodingScenario(Settings(3, chunk=4), (Request((219, 101, 197, 230, 110, 13), 7),))
SHORTER_THAN_A_CHUNK = DecodingScenario(Settings(1, chunk=8, max_len=6), (Request((219, 101), 4),))
FEWER_TOKENS_THAN_A_GRAPH = DecodingScenario(
    Settings(4, graph_padding=True, chunk=3, max_seqs=2), (Request((219, 101), 6),)
)
STOPPED_WITHIN_A_STEP = DecodingScenario(
    Settings(1), (Request((219,), 4, stop="token", stop_at=2),)
)


def with_options(*options, **settings):
    """Requests whose drafts are all right, so that outputs 1 to 4 come from one round."""
    requests = (Request((219, 101), 7, accept=(3,), options=each) for each in options)
    return DecodingScenario(Settings(3, **settings), tuple(requests))


BANNED_PHRASE = RequestOptions(banned_phrase=2)
GRAMMAR_AFTER_REASONING = RequestOptions(reasoning_end=2, grammar=0, forbidden_draft=True)
SAMPLED_DRAFTS = SamplingScenario(
    (Params(temperature=1.0),), drafts=2, rounds=8, variant="sampled drafts"
)
MIN_TOKENS = SamplingScenario(
    (Params(temperature=1.0, min_tokens=3, stop_token_ids=(3,)),), rounds=3
)
HOSTILE_TARGET = SamplingScenario((Params(),), rounds=2, hostile=HostileRow("target", "NaN", (1,)))
REUSED_ROW = BatchScenario(
    (Op("add", "A"), Op("condense"), Op("finish", "A"), Op("add", "B", plain=True)),
    variant="run by the v2 runner",
)


def pool_for(engine, python, folder, laws, **engine_args):
    choice = EngineChoice(str(engine), str(python), args=engine_args)
    return WorkerPool(find_engine(choice), folder / "worker.log", timeout=300, preload=laws)


def broken_rules(pool, law, scenario):
    return [finding.rule for finding in Judge(pool, law).judge(scenario).findings]


def replacing(old, new):
    return lambda text: text.replace(old, new, 1)


class RunnerTests:
    """The tests that both model runners must pass. A subclass describes one runner."""

    @pytest.fixture(scope="class")
    @classmethod
    def pool(cls, vllm_python, tmp_path_factory):
        folder, laws = tmp_path_factory.mktemp("runner"), ["decoding", "sampling"]
        with pool_for("vllm", vllm_python, folder, laws, **cls.engine_args) as pool:
            yield pool

    @pytest.fixture(scope="class")
    @classmethod
    def decoding(cls, pool):
        return Judge(pool, "decoding").judge(cls.scenario)

    @pytest.fixture(scope="class")
    @staticmethod
    def sampling_rules(pool):
        scenarios = {"sampled drafts": SAMPLED_DRAFTS, "min_tokens": MIN_TOKENS}
        return {name: broken_rules(pool, "sampling", case) for name, case in scenarios.items()}

    def test_decoding_with_many_features_has_no_finding(self, decoding):
        assert decoding.findings == []

    def test_drafts_are_both_accepted_and_rejected(self, decoding):
        assert {"an accepted draft", "a rejected draft"} <= set(decoding.judged)

    def test_the_features_of_the_scenario_take_effect(self, decoding):
        inactive = {name for name, value in decoding.mix.items() if not value}
        assert inactive == self.inactive_features

    @pytest.mark.parametrize("name", ["sampled drafts", "min_tokens"])
    def test_sampling_has_no_finding(self, sampling_rules, name):
        assert sampling_rules[name] == []

    @pytest.mark.usefixtures("decoding", "sampling_rules")
    def test_no_kernel_falls_back_to_tritons_interpreter(self, pool):
        assert "left to Triton's interpreter" not in pool.log.read_text()


class TestDefaultRunner(RunnerTests):
    engine_args: ClassVar = {}
    scenario = ALL_FEATURES
    inactive_features: ClassVar = {"draft_logprobs", "reorder"}

    @pytest.mark.parametrize(
        "scenario",
        [CHUNKED, SHORTER_THAN_A_CHUNK, STOPPED_WITHIN_A_STEP, FEWER_TOKENS_THAN_A_GRAPH],
        ids=["chunked prefill", "model shorter than a chunk", "stop within a step", "small step"],
    )
    def test_an_edge_case_has_no_finding(self, pool, scenario):
        assert broken_rules(pool, "decoding", scenario) == []

    def test_its_token_outside_the_vocabulary_for_a_row_of_nan_is_found(self, pool):
        assert set(broken_rules(pool, "sampling", HOSTILE_TARGET)) == {"out-of-vocabulary"}
        assert broken_rules(pool, "sampling", HOSTILE_TARGET.without({"NaN"})) == []

    def test_requests_with_a_tokenizer_take_effect_and_have_no_finding(self, pool):
        streamed = RequestOptions(stop_string=4, stream=1, prompt_logprobs=1)
        scenario = with_options(BANNED_PHRASE, GRAMMAR_AFTER_REASONING, streamed, verifier="block")
        judgement = Judge(pool, "decoding").judge(scenario)
        assert judgement.findings == []
        reached = {"banned_phrase", "grammar", "stream", "verifier=block", "SamplingParams.stop"}
        assert reached <= set(judgement.judged)
        unreached = set(pool.describe("decoding").coverage.expected) - set(judgement.judged)
        assert {"thinking_budget", "SamplingParams.n"} <= unreached

    def test_its_tokens_after_a_stop_string_within_a_step_are_found(self, pool):
        scenario = with_options(RequestOptions(stop_string=2))
        assert broken_rules(pool, "decoding", scenario) == ["wrong-end"]

    def test_it_follows_a_schedule_of_drafts_only_under_async_scheduling(self, pool):
        scenario = with_options(*[RequestOptions()] * 3, drafts_by_batch_size=True)
        assert set(broken_rules(pool, "decoding", scenario)) == {"wrong-acceptance"}
        settings = replace(scenario.settings, async_scheduling=True)
        assert broken_rules(pool, "decoding", replace(scenario, settings=settings)) == []

    def test_a_wide_vocabulary_has_no_finding(self, pool):
        scenario = replace(SAMPLED_DRAFTS, rounds=2, contextual=True, wide=True)
        assert broken_rules(pool, "sampling", scenario) == []

    def test_the_runner_is_v2(self, pool):
        pool.start()
        assert pool.facts["runner"].startswith("vllm.v1.worker.gpu.model_runner")


class TestV1Runner(RunnerTests):
    engine_args: ClassVar = {"runner": "v1"}
    scenario = replace(ALL_FEATURES, settings=replace(ALL_FEATURES.settings, chunk=0))
    inactive_features: ClassVar = {"draft_logprobs", "chunked_prefill"}

    def test_its_wrong_drafts_after_a_chunk_are_found(self, pool):
        assert broken_rules(pool, "decoding", CHUNKED) == ["wrong-draft"]

    def test_the_runner_is_v1(self, pool):
        pool.start()
        assert pool.facts["runner"] == "vllm.v1.worker.gpu_model_runner"


@pytest.mark.slow
class TestInjectedBugs:
    @pytest.fixture(scope="class")
    @staticmethod
    def pool(scratch_copy, vllm_python, tmp_path_factory):
        """Run one copy of vLLM that has the edits of all tests in this class."""
        add_bias = "self.logit_bias_state.add_request("
        block_branch = "    if use_block_verification:\n        assert synthetic"
        keep_rejected_drafts = replacing("target_seq_len - num_rejected", "target_seq_len")
        ignore_draft_probability = replacing("tl.log(u) + draft_logprob", "tl.log(u)")
        keep_old_bias = replacing(add_bias, f"sampling_params.logit_bias and {add_bias}")
        need_a_gpu = replacing(
            block_branch,
            f"    if use_block_verification:\n        torch.cuda.init()\n{block_branch}",
        )
        changes = {
            "v1/worker/gpu/spec_decode/autoregressive/speculator.py": keep_rejected_drafts,
            "v1/worker/gpu/spec_decode/rejection_sampler_utils.py": lambda text: need_a_gpu(
                ignore_draft_probability(text)
            ),
            "v1/worker/gpu/sample/sampler.py": keep_old_bias,
            "v1/worker/gpu/sample/bad_words.py": replacing("spec_offset + 1", "spec_offset"),
            "v1/engine/detokenizer.py": replacing("_text_offset = length", "_text_offset = 0"),
        }
        root = scratch_copy(find_engine(EngineChoice("vllm", str(vllm_python))).package, changes)
        folder, laws = tmp_path_factory.mktemp("injected"), ["decoding", "sampling", "batch"]
        with pool_for(root, vllm_python, folder, laws) as pool:
            yield pool

    def test_a_drafter_that_attends_to_rejected_drafts_is_caught(self, pool):
        assert set(broken_rules(pool, "decoding", ALL_FEATURES)) == {"wrong-draft"}

    def test_a_phrase_that_is_matched_one_draft_off_is_caught(self, pool):
        assert "broken-constraint" in broken_rules(pool, "decoding", with_options(BANNED_PHRASE))

    def test_a_stream_that_repeats_its_text_is_caught(self, pool):
        scenario = with_options(RequestOptions(stream=1))
        assert broken_rules(pool, "decoding", scenario) == ["wrong-text"]

    def test_a_verifier_that_ignores_the_drafts_probability_is_caught(self, pool):
        assert broken_rules(pool, "sampling", SAMPLED_DRAFTS) == ["biased"]

    def test_a_logit_bias_left_in_a_reused_row_is_caught(self, pool):
        assert broken_rules(pool, "batch", REUSED_ROW) == ["wrong-input"]

    def test_code_that_needs_a_gpu_is_refused_and_is_no_finding(self, pool):
        with pytest.raises(RefusedError, match="needs more of a GPU"):
            Judge(pool, "sampling").judge(replace(SAMPLED_DRAFTS, variant="block verification"))


@pytest.mark.slow
class TestStandIns:
    """Compares the stand-ins with vLLM's own kernels, run in Triton's own interpreter."""

    @pytest.fixture(scope="class")
    @staticmethod
    def audit(vllm_python, tmp_path_factory):
        scratch = tmp_path_factory.mktemp("audit")
        env = os.environ | {
            "PYTHONPATH": str(Path(mtpcheck.__file__).parents[1]),
            "OMP_NUM_THREADS": "1",
            "HF_HUB_OFFLINE": "1",
            "DO_NOT_TRACK": "1",
        }
        script = Path(__file__).with_name("scripts") / "audit_vllm.py"
        command = [vllm_python, script, scratch, tiny_checkpoint()]
        done = subprocess.run(
            command, env=env, cwd=scratch, capture_output=True, text=True, timeout=900
        )
        assert done.returncode == 0, done.stderr[-4000:]
        return json.loads((scratch / "audit.json").read_text())

    def test_no_kernel_differs_between_the_two_interpreters(self, audit):
        assert audit["differed"] == {}

    def test_the_kernels_that_verify_drafts_and_map_slots_are_compared(self, audit):
        assert audit["agreed"].keys() >= {
            "_rejection_kernel",
            "rejection_random_sample_kernel",
            "_compute_slot_mappings_kernel",
        }

    def test_the_kernels_of_latent_attention_and_delta_nets_are_compared(self, audit):
        assert audit["agreed"].keys() >= {
            "_fwd_grouped_kernel_stage1",
            "_causal_conv1d_update_kernel",
            "chunk_gated_delta_rule_fwd_kernel_h_blockdim64",
            "fused_sigmoid_gating_delta_rule_update_kernel",
        }

    def test_no_kernel_reads_out_of_bounds(self, audit):
        assert audit["faults"] == []

    def test_attention_and_experts_match_the_kernels_that_they_replace(self, audit):
        assert max(audit["errors"].values()) < 1e-5
