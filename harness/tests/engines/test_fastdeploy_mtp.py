"""FastDeploy's whole MTP path, on scenarios that a run generates. They are not shrunk here."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

from mtpcheck._internal.commands.replay import outcome_of_replay, scenario_of
from mtpcheck._internal.install.engines import find_engine
from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.results.confirmed import merge_confirmed
from mtpcheck._internal.results.replay import EngineChoice, load_replay
from mtpcheck._internal.search.judge import Judge
from mtpcheck._internal.search.plans.registry import plan_law
from mtpcheck._internal.search.search import Search
from mtpcheck._internal.search.verdict import verdict_of
from mtpcheck._internal.static.scan import scan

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
def started(fastdeploy_python, tmp_path_factory):
    @contextmanager
    def start(root, **args):
        engine = find_engine(EngineChoice(str(root), str(fastdeploy_python), args=args))
        with WorkerPool(
            engine, tmp_path_factory.mktemp("log") / "worker.log", timeout=300
        ) as worker:
            yield worker

    return start


@pytest.fixture(scope="module")
def seen(started, fastdeploy_tree):
    """What the unchanged engine does, by law, and the sockets that it then has."""
    with started(fastdeploy_tree) as worker:
        sampling = planned(worker, "sampling")
        scenarios = {
            "decoding": planned(worker, "decoding"),
            "metadata": planned(worker, "metadata"),
            "sampling": [with_only(sampling, name) for name in ("top_p", "min_p")],
        }
        seen = {
            law: {s: Judge(worker, law).judge(s) for s in some} for law, some in scenarios.items()
        }
        seen["notes"] = (
            worker.describe("sampling").coverage.notes + worker.describe("decoding").coverage.notes
        )
        descriptors = Path(f"/proc/{worker.start()._child.pid}/fd")
        seen["open"] = [str(path.readlink()) for path in descriptors.glob("*")]
    return seen


@pytest.fixture(scope="module")
def crash(seen):
    """The first scenario that crashes in the proposer, and its finding."""
    found = ((s, f) for s, judgement in seen["decoding"].items() for f in judgement.findings)
    return next((s, f) for s, f in found if f.path == f"fastdeploy/{PROPOSER}")


def sound(seen, law):
    return [scenario for scenario, judgement in seen[law].items() if not judgement.findings]


def first_finding(worker, law, scenarios):
    return next(f for s in scenarios for f in Judge(worker, law).judge(s).findings)


def test_the_call_that_lacks_an_argument_is_a_real_type_error(crash):
    _, finding = crash
    assert (finding.rule, finding.line) == ("crash", 293)
    assert "raises TypeError" in finding.message
    assert "'enable_pd_reorder'" in finding.message


def test_other_mixes_still_run_and_hold(seen):
    held = [seen["decoding"][scenario] for scenario in sound(seen, "decoding")]
    assert {"an accepted draft", "a rejected draft"} <= {n for j in held for n in j.judged}
    assert {judgement.mix["async_scheduling"] for judgement in held} == {0, 1}
    assert any(judgement.mix["logprobs"] for judgement in held)
    assert sound(seen, "metadata") == list(seen["metadata"])
    assert not [doubt for judgement in seen["decoding"].values() for doubt in judgement.doubts]


def test_sampling_holds_under_top_p_and_not_under_min_p(seen):
    rules = [[f.rule for f in judgement.findings] for judgement in seen["sampling"].values()]
    assert rules == [[], ["impossible-token"]]


def test_verdicts_say_that_the_kernel_was_not_tested(seen):
    assert sum("the kernel itself was not tested" in note.text for note in seen["notes"]) == 2


def test_the_engine_opens_no_socket(seen):
    if not seen["open"]:
        pytest.skip("not run: this system has no /proc")
    assert not [target for target in seen["open"] if target.startswith("socket:")]


def test_an_old_bug_put_back_and_a_mistake_in_acceptance(
    seen, crash, started, scratch_copy, fastdeploy_tree
):
    changes = {
        PROPOSER: after("first_token_logits =", ", forward_meta=self.forward_meta", ""),
        "spec_decode/mtp.py": after("def insert_tasks_v1", "1:length", ": length - 1"),
    }
    with started(root := scratch_copy(fastdeploy_tree / "fastdeploy", changes)) as worker:
        put_back = first_finding(worker, "decoding", crash[:1])
        assert first_finding(worker, "decoding", sound(seen, "decoding")).rule == "wrong-draft"
    assert (put_back.path, put_back.line) == (f"fastdeploy/{PROPOSER}", 263)
    assert "TypeError" in put_back.message
    assert "'forward_meta'" in put_back.message
    run = scan([root / "fastdeploy" / PROPOSER], ["calls"], root=root)
    assert 263 in {finding.line for finding in run.errors}
    run.findings.append(put_back)
    (bug,) = [finding for finding in merge_confirmed(run).findings if finding.line == 263]
    assert (bug.check, bug.notes[-1].label) == ("calls", "confirmed")


def test_an_operator_refuses_the_next_call_and_sharing_is_seen(
    seen, crash, started, scratch_copy, fastdeploy_tree
):
    changes = {
        PROPOSER: after("_sampler_output(\n", "index_to_batch_id,", "index_to_batch_id, False,"),
        "worker/input_batch.py": after("class Proposer", "decoder = paddle.clone", "decoder = "),
    }
    with started(scratch_copy(fastdeploy_tree / "fastdeploy", changes)) as worker:
        refused = first_finding(worker, "decoding", crash[:1])
        shared = first_finding(worker, "metadata", sound(seen, "metadata"))
    assert (refused.rule, refused.path, refused.line) == ("crash", f"fastdeploy/{PROPOSER}", 303)
    assert "takes 13 arguments, not 12" in refused.message
    assert (shared.rule, shared.subject.split()[0]) == ("shared-write", "seq_lens_decoder")


def test_a_lossy_strategy_is_measured_and_a_changed_kernel_withholds_the_pass(
    seen, started, scratch_copy, fastdeploy_tree
):
    root = scratch_copy(fastdeploy_tree / "fastdeploy", {})
    (root / "custom_ops").unlink()
    shutil.copytree(fastdeploy_tree / "custom_ops/gpu_ops", root / "custom_ops/gpu_ops")
    with (root / "custom_ops/gpu_ops/speculate_decoding/verify_draft_tokens.cu").open("a") as file:
        file.write("int changed;\n")
    (scenario,) = sound(seen, "sampling")
    with started(root, verify_strategy="topp") as worker:
        search = Search(lambda scenario: Judge(worker, "sampling").judge(scenario))
        assert not search._findings(scenario)
        result = verdict_of("sampling", search, worker.describe("sampling").coverage, None, None)
        stored = load_replay(FINDINGS / "stop-before-min-tokens.json")
        judgement = Judge(worker, "decoding").judge(scenario_of(stored))
    assert [finding.severity for finding in judgement.findings] == ["warning"]
    assert outcome_of_replay(stored.finding, scenario_of(stored), judgement).run.exit_status() == 3
    assert result.verdict == "inconclusive"
    assert "the C++ of verify_draft_tokens" in result.reason
    (loss,) = [note.text for note in result.notes if note.label == "lossy by design"]
    assert float(loss.rpartition(" ")[2]) > 0.1


def test_the_stored_replays_still_show_their_findings(
    replay_all, fastdeploy_tree, fastdeploy_python
):
    files = sorted(FINDINGS.glob("*.json"))
    verdicts = replay_all(files, fastdeploy_tree, fastdeploy_python)
    assert len(files) == 19
    assert [
        file.stem for file, verdict in zip(files, verdicts, strict=True) if verdict != "fail"
    ] == []
