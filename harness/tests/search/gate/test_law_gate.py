"""Which failures of a scenario are new, on made-up engines."""

from dataclasses import replace

import pytest

from mtpcheck._internal.results.judgement import Judgement
from mtpcheck._internal.results.law_record import Outcome
from mtpcheck._internal.results.model import Finding
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Request, Settings
from mtpcheck._internal.search.gate.known_bugs import KnownBug
from mtpcheck._internal.search.gate.law_gate import Earlier, LawGate
from mtpcheck._internal.search.gate.recheck import recheck

PLAIN = DecodingScenario(Settings(drafts=1), (Request((5,), 4),))
CHUNKED = replace(PLAIN, settings=Settings(drafts=1, chunk=3))
REORDERED = replace(PLAIN, settings=Settings(drafts=1, reorder=True))
BOTH = replace(PLAIN, settings=Settings(drafts=1, chunk=3, reorder=True))


def finding(rule, subject, request="A", index=3, check="decoding"):
    return Finding(check, rule, "error", "", subject=subject, request=request, index=index)


TOKEN = finding("wrong-token", "token_ids")
DRAFT = finding("wrong-draft", "draft_token_ids")
CRASH = finding("crash", "TypeError in propose: step(x)", None, None)


def engine(**bugs):
    """Make an engine with a finding for each feature. A crash hides every other finding."""

    def play(scenario):
        found = [bugs[name] for name in sorted(scenario.features() & bugs.keys())]
        found = [f for f in found if f.rule == "crash"] or found
        return Judgement(found, cut_short=any(f.rule != "wrong-draft" for f in found))

    return play


def gate(before, after, bugs=(), identifiers=frozenset(), **earlier):
    """Gate against a revision, unless `earlier` says otherwise."""
    earlier = {
        "outcome": lambda s: Outcome.parse(str(Outcome.of(before(s)))),
        "reason_for_all": "old",
    } | earlier
    made = LawGate(Earlier(bugs, **earlier), after, lambda finding: identifiers)
    made.replay_known_bugs(lambda bug: True)
    return made


def rechecked(made, *scenarios):
    return recheck(made, {scenario: made.judge(scenario) for scenario in scenarios})


@pytest.mark.parametrize(
    ("now", "is_new"),
    [
        (TOKEN, False),
        (replace(TOKEN, index=4), False),
        (replace(TOKEN, index=2), True),
        (replace(TOKEN, request="B"), True),
        (DRAFT, True),
        (CRASH, True),
    ],
)
def test_a_failure_is_new_unless_the_scenario_failed_in_that_way_before(now, is_new):
    made = gate(engine(drafts=TOKEN), engine(drafts=now))
    assert bool(made.judge(PLAIN).findings) == is_new


def test_a_known_symptom_in_a_scenario_that_passed_is_new():
    bugs = [KnownBug(TOKEN, "old", PLAIN)]
    before = lambda scenario: Judgement([TOKEN] if scenario == PLAIN else [])  # noqa: E731
    assert gate(before, engine(drafts=TOKEN), bugs).judge(CHUNKED).findings == [TOKEN]


def test_a_new_rule_beside_a_known_failure_is_new():
    made = gate(engine(drafts=TOKEN), engine(drafts=TOKEN, chunk=DRAFT))
    assert made.judge(CHUNKED).findings == [DRAFT]


@pytest.mark.parametrize(("subject", "is_new"), [("TypeError in f: g()", 0), ("KeyError in f", 1)])
def test_a_crash_that_has_moved_is_known_and_another_exception_is_not(subject, is_new):
    after = engine(chunk=replace(CRASH, subject=subject, path="other.py"))
    bugs = [KnownBug(CRASH, "old", CHUNKED)]
    for earlier in ({}, {"outcome": lambda scenario: None, "reason_for_all": None}):
        assert len(gate(engine(chunk=CRASH), after, bugs, **earlier).judge(BOTH).findings) == is_new


def crash(function, line, text):
    message = f"{function}() raises TypeError: {text}\n    {line}"
    return replace(CRASH, subject=f"TypeError in {function}: {line}", message=message)


LACKS_STEP = crash("propose", "head(x)", "Head.logits() missing 1 required argument: 'step'")


@pytest.mark.parametrize(
    ("now", "is_new"),
    [
        (crash("propose", "head(y)", "Top.scores() missing 1 required argument: 'step'"), 0),
        (crash("helper", "head(", "Head.logits() missing 1 required argument: 'place'"), 0),
        (crash("helper", "head(x)", "Head.scores() missing 1 required argument: 'place'"), 0),
        (crash("propose", "rank(x)", "rank() missing 1 required argument: 'top'"), 1),
    ],
)
def test_another_crash_in_place_of_a_mended_one_is_new_and_a_rename_is_not(now, is_new):
    made = gate(engine(drafts=LACKS_STEP), engine(drafts=now))
    assert len(made.judge(PLAIN).findings) == is_new


def test_one_entry_does_not_excuse_the_crash_of_a_deleted_one():
    same = engine(chunk=CRASH, reorder=LACKS_STEP)
    made = gate(same, same, [KnownBug(CRASH, "listed", CHUNKED)], reason_for_all=None)
    assert made.judge(REORDERED).findings == [LACKS_STEP]


@pytest.mark.parametrize(("in_source", "is_new"), [({"new"}, 0), ({"old", "new"}, 1), (set(), 1)])
def test_a_field_counts_as_renamed_only_if_its_old_name_is_gone(in_source, is_new):
    old, new = (finding("wrong-owner", name, check="batch") for name in ("old", "new"))
    made = gate(engine(drafts=old), engine(drafts=new), identifiers=frozenset(in_source))
    assert len(made.judge(PLAIN).findings) == is_new


def test_a_fix_is_not_blamed_for_an_old_bug_that_it_lays_bare():
    before, after = engine(chunk=CRASH, reorder=TOKEN), engine(reorder=TOKEN)
    assert not gate(before, after, [KnownBug(CRASH, "old", CHUNKED)]).judge(BOTH).findings


def test_a_bug_that_only_a_mended_scenario_shows_is_new_and_may_be_older():
    made = gate(engine(chunk=CRASH), engine(chunk=TOKEN), [KnownBug(CRASH, "old", CHUNKED)])
    (new,) = made.judge(CHUNKED).findings
    assert [note.label for note in new.notes] == ["was hidden"]


@pytest.mark.parametrize(("index", "is_new"), [(0, True), (2, True), (3, False)])
def test_a_fixed_failure_hid_only_the_tokens_from_its_own_on(index, is_new):
    logprob = finding("wrong-logprob", "logprobs", index=index)
    before, after = engine(chunk=TOKEN), engine(drafts=logprob)
    made = gate(before, after, [KnownBug(logprob, "old", PLAIN)])
    assert bool(made.judge(CHUNKED).findings) == is_new


def test_a_failure_whose_entry_was_deleted_from_the_baseline_is_new():
    same = engine(chunk=TOKEN, reorder=DRAFT)
    made = gate(same, same, [KnownBug(TOKEN, "listed", CHUNKED)], reason_for_all=None)
    assert made.judge(BOTH).findings == [DRAFT]


def test_an_entry_without_a_scenario_excuses_only_its_own_rule_with_its_features():
    bugs = [KnownBug(replace(TOKEN, subject="token_ids with chunk, drafts"), "listed")]
    after = engine(drafts=TOKEN, reorder=DRAFT)
    made = gate(None, after, bugs, outcome=lambda scenario: None, reason_for_all=None)
    assert [made.judge(s).findings for s in (CHUNKED, BOTH, PLAIN)] == [[], [DRAFT], [TOKEN]]


def test_a_baseline_beside_a_revision_accepts_only_the_bugs_that_the_revision_lacks():
    before = lambda scenario: Judgement([TOKEN] if scenario == PLAIN else [])  # noqa: E731
    accepted = [KnownBug(TOKEN, "listed", PLAIN), KnownBug(DRAFT, "listed", CHUNKED)]
    made = gate(before, engine(drafts=TOKEN, chunk=DRAFT), accepted=accepted)
    assert made.judge(CHUNKED).findings == [TOKEN]


def test_a_stale_entry_beside_a_revision_excuses_nothing():
    made = gate(engine(), engine(chunk=TOKEN), accepted=[KnownBug(TOKEN, "listed", PLAIN)])
    assert made.judge(CHUNKED).findings == [TOKEN]


@pytest.mark.parametrize(("before", "unmet"), [(engine(chunk=TOKEN), ()), (engine(), None)])
def test_only_a_bug_that_the_revision_lacks_excuses_a_newly_unmet_requirement(before, unmet):
    accepted = [KnownBug(TOKEN, "listed", CHUNKED)]
    made = gate(before, engine(chunk=TOKEN), accepted=accepted, unmet=())
    assert not made.judge(CHUNKED).findings
    assert made.unmet_before == unmet


@pytest.mark.parametrize(
    ("after", "state"),
    [
        (engine(chunk=TOKEN), "still_there"),
        (engine(), "fixed"),
        (engine(drafts=CRASH, chunk=TOKEN), "not_rechecked"),
        (engine(chunk=DRAFT), "not_rechecked"),
    ],
)
def test_a_known_bug_is_fixed_only_when_its_own_scenario_passes(after, state):
    result = rechecked(gate(engine(chunk=TOKEN), after, [KnownBug(TOKEN, "old", CHUNKED)]), CHUNKED)
    states = ("still_there", "fixed", "not_rechecked")
    assert [name for name in states if getattr(result, name)] == [state]


def test_a_bug_that_other_scenarios_still_show_is_not_fixed():
    after = lambda scenario: Judgement([TOKEN] if scenario == BOTH else [])  # noqa: E731
    made = gate(engine(chunk=TOKEN), after, [KnownBug(TOKEN, "old", CHUNKED)])
    result = rechecked(made, CHUNKED, BOTH)
    assert not result.fixed
    assert [witness.scenario for witness in result.still_there] == [BOTH]


def test_a_blocking_bug_without_features_is_named_by_its_subject():
    same = engine(drafts=CRASH)
    [note] = rechecked(gate(same, same, [KnownBug(CRASH, "old")]), CHUNKED).blocked
    assert note.text.startswith("later steps: a known TypeError ends")
    assert note.text.endswith(f"({CRASH.subject})")


def test_what_a_known_crash_ends_is_named_as_blocked():
    same = engine(chunk=CRASH)
    result = rechecked(gate(same, same, [KnownBug(CRASH, "old", CHUNKED)]), CHUNKED, BOTH, PLAIN)
    assert [n.text for n in result.blocked] == [
        "chunk, drafts: a known TypeError ends 2 of 3 scenarios"
    ]
