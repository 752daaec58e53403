"""Weight updates, idle ranks, reply tags, suffix drafts and stand-ins, with a bug and without."""

import pytest

from mtpcheck._internal.search.judge import Judge
from mtpcheck._internal.search.plans.lookups import lookup_scenarios
from mtpcheck._internal.search.plans.registry import plan_law

pytestmark = pytest.mark.engine

RUNNER, BATCH = "worker/gpu_model_runner.py", "worker/input_batch.py"
ATTENTION = "model_executor/layers/attention/append_attn_backend.py"
END_OF_RESET = 'logger.info("model_inputs reset completed")'
#: For each bug: the settings that show it, its rule, and its file with the text to replace. In the
#: new text, BUG says whether this bug is switched on.
BUGS = {
    "a reset shrinks the drafter's batch": (
        {"weight_update": "reload"},
        "wrong-acceptance",
        (
            BATCH,
            "# acceptance rate decline when reset seq_lens_this_time",
            "if BUG: self.seq_lens_this_time_buffer = "
            'self.target_model_input_batch["seq_lens_this_time"].clone()',
        ),
    ),
    "a reset fails, and only logs its error": (
        {"weight_update": "sleep"},
        "crash",
        (BATCH, END_OF_RESET, "BUG and self.no_such_field"),
    ),
    "an update leaves out a weight": (
        {"weight_update": "overwrite"},
        "wrong-token",
        (
            "rl/dynamic_weight_manager.py",
            "target_param.set_value(new_param)",
            '(BUG and "down_proj" in name) or target_param.set_value(new_param)',
        ),
    ),
    "the drafter closes a cache that is its own": (
        {"weight_update": "reload_with_cpu_blocks"},
        "crash",
        (
            "spec_decode/mtp_cuda.py",
            "if not create_cache_tensor:\n            for name",
            "if BUG and self.cache_config.num_cpu_blocks:\n            for name",
        ),
    ),
    "an idle rank skips the drafter's experts": (
        {"dummy_steps": True},
        "ranks-disagree",
        (RUNNER, "self._execute_empty_mtp_input(", "BUG or self._execute_empty_mtp_input("),
    ),
    # Any small scenario would do for the next three, which the stand-ins must not hide.
    "attention sees later tokens": (
        {"dummy_steps": True},
        "wrong-token",
        (ATTENTION, "    self.causal,", "    self.causal and not BUG,"),
    ),
    "attention does not expect drafts": (
        {"dummy_steps": True},
        "wrong-token",
        (ATTENTION, "    self.speculative_method is not None,", "    not BUG,"),
    ),
    "an array's bytes are copied to a tensor of another dtype": (
        {"dummy_steps": True},
        "crash",
        (
            "model_executor/pre_and_post_process.py",
            "return custom_numpy_to_tensor(src, tgt)",
            'return custom_numpy_to_tensor(src.astype("int32") if BUG else src, tgt)',
        ),
    ),
    "the reply's tag is not enforced": (
        {"reply_tag": True},
        "broken-constraint",
        (
            "model_executor/layers/sample/sampler.py",
            "if self.enf_gen_phase_tag:",
            "if self.enf_gen_phase_tag and not BUG:",
        ),
    ),
}


@pytest.fixture(scope="module")
def switch(tmp_path_factory):
    """A file that names the bug which is on, so that one import of FastDeploy serves all tests."""
    path = tmp_path_factory.mktemp("switch") / "bug"
    path.touch()
    return path


@pytest.fixture(scope="module")
def worker(started, scratch_copy, fastdeploy_tree, switch):
    package, texts = fastdeploy_tree / "fastdeploy", {}
    for bug, (_, _, (file, old, new)) in BUGS.items():
        text = texts.get(file) or (package / file).read_text()
        is_on = f"(__import__('pathlib').Path({str(switch)!r}).read_text() == {bug!r})"
        assert old in text
        texts[file] = text.replace(old, new.replace("BUG", is_on))
    changes = {file: lambda _, text=text: text for file, text in texts.items()}
    with started(scratch_copy(package, changes)) as worker:
        yield worker


@pytest.mark.parametrize("bug", BUGS)
def test_a_planned_scenario_fails_only_with_the_bug(worker, switch, bug):
    settings, rule, _ = BUGS[bug]
    planned = plan_law("decoding", worker.describe("decoding").capabilities, 2, 0).planned
    scenario = next(s for s in planned if settings.items() <= vars(s.settings).items())
    rules = []
    for switched_on in ("", bug):
        switch.write_text(switched_on)
        rules.append({f.rule for f in Judge(worker, "decoding").judge(scenario).findings})
    switch.write_text("")
    assert rules[0] == set()
    assert rule in rules[1]


@pytest.mark.slow
def test_suffix_drafts_are_judged(started, scratch_copy, fastdeploy_tree):
    """With the bug, the proposer leaves the newest token out of the text that it looks up."""
    stale = {"spec_decode/suffix.py": lambda text: text.replace(":num_tokens]", ":num_tokens - 1]")}
    rules = []
    for root in fastdeploy_tree, scratch_copy(fastdeploy_tree / "fastdeploy", stale):
        with started(root, method="suffix") as worker:
            scenario = next(lookup_scenarios(worker.describe("decoding").capabilities.decoding, 0))
            rules.append({f.rule for f in Judge(worker, "decoding").judge(scenario).findings})
    assert rules == [set(), {"wrong-draft"}]
