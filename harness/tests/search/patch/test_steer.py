"""Steering reaches bugs behind rare conditions, and costs nothing where it cannot help."""

from pathlib import Path
from random import Random

import pytest

from mtpcheck._internal.install.engines import find_engine
from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.results.replay import EngineChoice
from mtpcheck._internal.search.judge import Judge
from mtpcheck._internal.search.patch.changes import read_patch
from mtpcheck._internal.search.patch.coverage import patch_coverage
from mtpcheck._internal.search.patch.steer import STEERED_EXAMPLES, knobs_and_effort, steer
from mtpcheck._internal.search.plans.registry import plan_law
from mtpcheck._internal.search.search import Search

CLEAN = find_engine(EngineChoice("reference"))
IN_VERIFY = "engine/_verifier.py", "    num_sampled = (tokens != NO_TOKEN).sum(1)\n"
IN_ADD = "engine/_batch.py", "        self.num_computed[row].fill_(request.num_computed)\n"
IN_LLM = "_llm.py", "import os\n"


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    with WorkerPool(CLEAN, tmp_path_factory.mktemp("pool") / "log", jobs=2) as opened:
        yield opened


class Steered:
    """A few planned scenarios and then steering, on an engine with code added before a line."""

    def __init__(self, pool, edited, law, place, code, in_order=False):
        file, line = place
        indent = line.removesuffix(line.lstrip())
        added = "".join(f"{indent}{part}\n" for part in code.split("\n"))
        engine = find_engine(EngineChoice(str(edited((file, line, added + line)))))
        patch = read_patch(CLEAN.root, engine.root, "mtpref", ())
        pool.switch(engine)
        pool.also_cover = patch.files
        judge, capabilities = Judge(pool, law), pool.describe(law).capabilities
        judge.in_order = in_order
        search = Search(judge.judge, prefetch=judge.prefetch)
        search.play(plan_law(law, capabilities, 1, 0).planned[:4])
        assert not search.witnesses
        [self.before], planned = patch_coverage(patch, pool.reached), len(search.judgements)
        steer(patch, law, capabilities, judge.lines, pool.reached, search.play, 0, "quick")
        [self.after] = patch_coverage(patch, pool.reached)
        self.added, self.witnesses = list(search.judgements)[planned:], search.witnesses


@pytest.fixture
def steered(pool, edited):
    return lambda *arguments, **options: Steered(pool, edited, *arguments, **options)


@pytest.mark.parametrize(
    ("law", "place", "guard", "bug"),
    [
        (
            "decoding",
            IN_ADD,
            "request.prompt_len == 37 and row",
            "self.token_ids[row, 30:].fill_(3)",
        ),
        ("decoding", IN_ADD, "params.top_k == 17", "raise IndexError"),
        ("sampling", IN_VERIFY, "drafts.shape[1] == 6", "tokens[:, 0] = drafts[:, 0]"),
        ("batch", IN_ADD, "self.num_reqs == 5", "self.prompt_lens[0] = self.prompt_lens[row]"),
    ],
)
def test_a_bug_behind_a_rare_condition_is_found(steered, law, place, guard, bug):
    run = steered(law, place, f"if {guard}:\n    {bug}")
    assert [gap.guard for gap in run.before.gaps] == [guard]
    assert not run.after.gaps
    assert run.witnesses


def test_a_condition_within_one_line_is_steered_to_its_other_outcome(steered):
    run = steered("decoding", IN_VERIFY, "tokens = tokens.flip(0) if width == 7 else tokens")
    assert not run.before.gaps
    assert run.witnesses


@pytest.mark.parametrize(
    ("place", "code"),
    [
        (IN_VERIFY, "tokens = tokens.clone()"),
        (IN_LLM, "def unused(n):\n    if n == 7:\n        return 1"),
    ],
)
def test_it_costs_nothing_if_every_line_ran_or_none_is_near(steered, place, code):
    assert steered("decoding", place, code).added == []


def test_a_changed_file_is_not_taken_for_speculative_code(steered, pool):
    assert steered("batch", IN_LLM, "LIMIT = 7").after.reached
    others = pool.reached.keys() - pool.speculative_lines.keys()
    assert [Path(name).name for name in others] == ["_llm.py"]


def test_a_switch_forgets_the_files_of_the_earlier_engine(steered, pool):
    steered("batch", IN_LLM, "LIMIT = 7")
    assert pool.speculative_lines
    pool.switch(CLEAN)
    assert pool.speculative_lines == {}


def test_it_is_bounded_and_the_same_with_one_worker_or_two(steered):
    code = "if row == 99:\n    row = 0"
    first, second = (steered("batch", IN_ADD, code, in_order=on) for on in (False, True))
    assert 0 < len(first.added) <= STEERED_EXAMPLES["batch"]["quick"]
    assert first.added == second.added
    assert first.after.gaps


@pytest.mark.parametrize("law", STEERED_EXAMPLES)
def test_no_knob_makes_a_correct_engine_fail(pool, law):
    pool.switch(CLEAN)
    pool.also_cover = ()
    judge, capabilities, random = Judge(pool, law), pool.describe(law).capabilities, Random(0)
    small = plan_law(law, capabilities, 1, 0).planned[-1]
    for knob in knobs_and_effort(law, capabilities)[0]:
        scenario = knob.turn(small, lambda old, value=knob.high: value, random)
        assert judge.judge(scenario).findings == [], knob.words
