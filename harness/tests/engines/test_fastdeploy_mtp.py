"""FastDeploy's whole MTP path, on scenarios that a run generates. They are not shrunk here."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from mtpcheck._internal.commands.replay import outcome_of_replay, scenario_of
from mtpcheck._internal.results.confirmed import merge_confirmed
from mtpcheck._internal.results.replay import load_replay
from mtpcheck._internal.search.judge import Judge
from mtpcheck._internal.search.plans.registry import plan_law
from mtpcheck._internal.search.search import Search
from mtpcheck._internal.search.verdict import verdict_of
from mtpcheck._internal.static.scan import scan
from mtpcheck_testkit.scratch import rewrite

pytestmark = pytest.mark.engine

FINDINGS = Path(__file__).parents[3] / "docs/findings/fastdeploy"
PROPOSER = "spec_decode/mtp_cuda.py"


def after(word, old, new):
    def change(text):
        start = text.index(word)
        return text[:start] + text[start:].replace(old, new, 1)

    return change


def planned(worker, law):
    return plan_law(law, worker.describe(law).capabilities, 1, 0).planned


def with_only(scenarios, *features):
    return next(s for s in scenarios if s.features() == {"temperature", *features})


@pytest.fixture(scope="module")
def seen(started, fastdeploy_tree):
    """The unchanged engine's judgements by law, and the network sockets of each process."""
    with started(fastdeploy_tree) as worker:
        sampling = planned(worker, "sampling")
        scenarios = {
            "decoding": planned(worker, "decoding"),
            "metadata": planned(worker, "metadata"),
            "sampling": [with_only(sampling, name) for name in ("top_k", "top_p", "min_p")],
        }
        seen = {
            law: {s: Judge(worker, law).judge(s) for s in some} for law, some in scenarios.items()
        }
        first = psutil.Process(worker.start().pid)
        seen["sockets"] = [p.net_connections("inet") for p in (first, *first.children(True))]
    return seen


@pytest.fixture(scope="module")
def crash(seen):
    """The first scenario that crashes in the proposer, and its finding."""
    found = ((s, f) for s, judgement in seen["decoding"].items() for f in judgement.findings)
    return next((s, f) for s, f in found if f.path == f"fastdeploy/{PROPOSER}")


@pytest.fixture(scope="module")
def passed(seen):
    """The judgements of the `decoding` scenarios that have no finding."""
    return [seen["decoding"][scenario] for scenario in passing_scenarios(seen, "decoding")]


def passing_scenarios(seen, law):
    return [scenario for scenario, judgement in seen[law].items() if not judgement.findings]


def first_finding(worker, law, scenarios):
    return next(f for s in scenarios for f in Judge(worker, law).judge(s).findings)


def test_the_call_that_lacks_an_argument_is_a_real_type_error(crash):
    _, finding = crash
    assert (finding.rule, finding.line) == ("crash", 293)
    assert "raises TypeError" in finding.message
    assert "'enable_pd_reorder'" in finding.message


def test_the_crash_leaves_accepted_and_rejected_drafts_to_be_judged(passed):
    judged = {name for judgement in passed for name in judgement.judged}
    assert {"an accepted draft", "a rejected draft"} <= judged


@pytest.mark.parametrize("feature", ["async_scheduling", "logprobs"])
def test_scenarios_pass_with_and_without_a_feature(passed, feature):
    assert {bool(judgement.mix[feature]) for judgement in passed} == {False, True}


def test_every_metadata_scenario_passes(seen):
    assert passing_scenarios(seen, "metadata") == list(seen["metadata"])


def test_sampling_holds_under_top_k_and_not_under_top_p_or_min_p(seen):
    rules = [[f.rule for f in judgement.findings] for judgement in seen["sampling"].values()]
    assert rules == [[], ["biased"], ["impossible-token"]]


def test_no_worker_opens_a_network_socket(seen):
    assert len(seen["sockets"]) > 1
    assert not any(seen["sockets"])


class TestAnOldBugPutBackAWrongDraftAndASkippedWeight:
    @pytest.fixture(scope="class")
    @staticmethod
    def found(seen, crash, started, scratch_copy, fastdeploy_tree):
        changes = {
            PROPOSER: after("first_token_logits =", ", forward_meta=self.forward_meta", ""),
            "spec_decode/mtp.py": after("def insert_tasks_v1", "1:length", ": length - 1"),
            "model_executor/models/glm4_mtp.py": after("template = {", '"hnorm": "hnorm",', ""),
        }
        with started(root := scratch_copy(fastdeploy_tree / "fastdeploy", changes)) as worker:
            judged = map(Judge(worker, "decoding").judge, passing_scenarios(seen, "decoding"))
            others = (finding for judgement in judged for finding in judgement.findings)
            return SimpleNamespace(
                root=root,
                crash=first_finding(worker, "decoding", crash[:1]),
                wrong_draft=next(f for f in others if f.rule != "unloaded-weight"),
                unloaded=[f for f in Judge(worker, "decoding").judge(crash[0]).findings if f.path],
            )

    def test_a_parameter_that_the_loader_skips_is_found_at_its_class(self, found):
        (unloaded,) = [finding for finding in found.unloaded if finding.rule == "unloaded-weight"]
        assert unloaded.subject == "Glm4MTPForCausalLM: model.layers.0.hnorm.weight"
        source = (found.root / unloaded.path).read_text().splitlines()
        assert "class Glm4MTPForCausalLM" in "".join(source[unloaded.line - 1 :][:8])

    def test_a_drafter_with_an_unshifted_prompt_is_caught(self, found):
        assert found.wrong_draft.rule == "wrong-draft"

    def test_the_missing_argument_is_a_type_error_at_its_line(self, found):
        assert (found.crash.path, found.crash.line) == (f"fastdeploy/{PROPOSER}", 263)
        assert "TypeError" in found.crash.message
        assert "'forward_meta'" in found.crash.message

    def test_the_crash_confirms_the_error_of_the_scan(self, found):
        run = scan([found.root / "fastdeploy" / PROPOSER], ["calls"], root=found.root)
        assert 263 in {finding.line for finding in run.errors}
        run.findings.append(found.crash)
        (bug,) = [finding for finding in merge_confirmed(run).findings if finding.line == 263]
        assert (bug.check, bug.notes[-1].label) == ("calls", "confirmed")


class TestAHalfFixAndASharedTensor:
    @pytest.fixture(scope="class")
    @staticmethod
    def worker(started, scratch_copy, fastdeploy_tree):
        argument = "index_to_batch_id,"
        changes = {
            PROPOSER: after("_sampler_output(\n", argument, f"{argument} False,"),
            "worker/input_batch.py": after(
                "class Proposer", "decoder = paddle.clone", "decoder = "
            ),
        }
        with started(scratch_copy(fastdeploy_tree / "fastdeploy", changes)) as worker:
            yield worker

    def test_an_operator_refuses_the_call_behind_the_fixed_one(self, worker, crash):
        found = first_finding(worker, "decoding", crash[:1])
        assert (found.rule, found.path, found.line) == ("crash", f"fastdeploy/{PROPOSER}", 303)
        assert "takes 13 arguments, not 12" in found.message

    def test_a_tensor_that_the_drafter_shares_with_the_target_is_caught(self, worker, seen):
        found = first_finding(worker, "metadata", passing_scenarios(seen, "metadata"))
        assert (found.rule, found.subject.split()[0]) == ("shared-write", "seq_lens_decoder")


class TestALossyStrategyAndAMendedKernel:
    @pytest.fixture(scope="class")
    @staticmethod
    def worker(started, scratch_copy, fastdeploy_tree):
        root = scratch_copy(fastdeploy_tree / "fastdeploy", {})
        (root / "custom_ops").unlink()
        kernels = shutil.copytree(
            fastdeploy_tree / "custom_ops/gpu_ops", root / "custom_ops/gpu_ops"
        )
        too_short = "step_idx_now + accept_idx + 1 < stop_seq_len"
        too_early = "step_idx_now + accept_idx + 2 < min_token_limit"
        rewrite(
            kernels / "speculate_decoding/speculate_set_stop_value_multi_seqs.cu",
            lambda text: text.replace(too_short, f"{too_short} || {too_early}"),
        )
        with started(root, verify_strategy="topp") as worker:
            yield worker

    @pytest.fixture(scope="class")
    @staticmethod
    def sampling(worker, seen):
        search = Search(Judge(worker, "sampling").judge)
        search.play(passing_scenarios(seen, "sampling"))
        assert not search.witnesses
        return verdict_of("sampling", search, worker.describe("sampling").coverage, None, None)

    def test_the_bias_of_the_strategy_is_measured(self, sampling):
        (loss,) = [note.text for note in sampling.notes if note.label == "lossy by design"]
        assert float(loss.rpartition(" ")[2]) > 0.1

    def test_the_replay_of_the_mended_bug_passes(self, worker):
        stored = load_replay(FINDINGS / "stop-before-min-tokens.json")
        scenario = scenario_of(stored)
        judgement = Judge(worker, "decoding").judge(scenario)
        assert outcome_of_replay(stored.finding, scenario, judgement).run.exit_status() == 0


def test_the_stored_replays_still_show_their_findings(
    replay_all, fastdeploy_tree, fastdeploy_python
):
    files = [f for f in sorted(FINDINGS.glob("*.json")) if not load_replay(f).found_on.args]
    verdicts = replay_all(files, fastdeploy_tree, fastdeploy_python)
    assert len(files) == 29
    assert [
        file.stem for file, verdict in zip(files, verdicts, strict=True) if verdict != "fail"
    ] == []


def rules_of_replay(worker, name):
    scenario = scenario_of(load_replay(FINDINGS / name))
    return {finding.rule for finding in Judge(worker, "decoding").judge(scenario).findings}


def test_a_stopped_row_damages_a_request_until_it_is_skipped(
    started, scratch_copy, fastdeploy_tree
):
    mend = """
        if __import__("os").path.exists(__file__ + ".mended"):
            lengths = share_inputs["seq_lens_this_time"]
            stopped = share_inputs["stop_flags"][: len(lengths)]
            lengths.masked_fill_(stopped.reshape(lengths.shape), 0)
"""
    root = scratch_copy(
        fastdeploy_tree / "fastdeploy", {"spec_decode/ngram.py": lambda t: t + mend}
    )
    with started(root, method="ngram") as worker:
        assert "wrong-token" in rules_of_replay(worker, "ngram-stopped-row.json")
        (root / "fastdeploy/spec_decode/ngram.py.mended").touch()
        assert rules_of_replay(worker, "ngram-stopped-row.json") == set()


def test_hybrid_drafts_are_wrong_after_a_preemption(started, fastdeploy_tree):
    with started(fastdeploy_tree, method="hybrid") as worker:
        assert "wrong-draft" in rules_of_replay(worker, "hybrid-after-preemption.json")


def test_a_stale_hidden_state_lowers_acceptance(started, scratch_copy, fastdeploy_tree):
    """The third draft is made from the state that the second was made from."""
    copy = 'self.model_inputs["target_hidden_states"].copy_(hidden_states'
    change = after("def _propose", copy, f"substep < self.num_model_steps - 2 and {copy}")
    accepted = []
    for root in fastdeploy_tree, scratch_copy(fastdeploy_tree / "fastdeploy", {PROPOSER: change}):
        with started(root) as worker:
            reply = worker.ask("decoding", "measure", {"repeats": 1}, slow=True)
        accepted.append(reply.value["accepted"])
    assert accepted[1][2] < 0.6 * accepted[0][2]
