"""How a search, a gate and a replay treat the faults of interpreted kernels."""

from dataclasses import replace

import pytest

from mtpcheck._internal.commands.replay import outcome_of_replay
from mtpcheck._internal.results.confirmed import merge_confirmed
from mtpcheck._internal.results.judgement import Judgement
from mtpcheck._internal.results.law_record import Outcome
from mtpcheck._internal.results.model import Finding, Run
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Request, Settings
from mtpcheck._internal.search.gate.known_bugs import KnownBug
from mtpcheck._internal.search.gate.law_gate import Earlier, LawGate
from mtpcheck._internal.search.gate.recheck import recheck
from mtpcheck._internal.search.search import Search
from mtpcheck._internal.worker.fault_record import Fault, Site
from mtpcheck._internal.worker.kernels.cuda.faults import FatalFaultError
from mtpcheck._internal.worker.laws.engine_package import EnginePackage, kernel_finding

SCENARIO = DecodingScenario(Settings(drafts=1, chunk=3, reorder=True), (Request((5,), 4),))


def fault(function="stop", tensor="tokens", source="x = row[a | b];", rule="out-of-bounds", line=7):
    site = Site(f"ops/{function}.cu", line, function)
    return Fault(rule, f"reads element {line} of {tensor}, which has 4", site, source)


def survived(**changes):
    return kernel_finding("decoding", fault(**changes))


def fatal(**changes):
    return EnginePackage(None).crash_finding("decoding", FatalFaultError(fault(**changes)))


OTHER = {"tensor": "lengths", "source": "n = lengths[i];"}


def gated(before, after, has_revision, cut_short=False):
    """Give the new findings, and what became of the known one."""
    then = Outcome.parse(str(Outcome.of(Judgement([before], cut_short=cut_short))))
    earlier = Earlier(
        [KnownBug(before, "old", SCENARIO)], lambda s: then, None, "old" if has_revision else None
    )
    gate = LawGate(earlier, lambda s: Judgement(after, cut_short=cut_short), lambda f: frozenset())
    gate.replay_known_bugs(lambda bug: True)
    judgement = gate.judge(SCENARIO)
    return judgement.findings, recheck(gate, {SCENARIO: judgement})


@pytest.mark.parametrize("has_revision", [True, False])
class TestGate:
    @pytest.mark.parametrize("kind", [survived, fatal])
    @pytest.mark.parametrize(
        "change", [{"line": 90}, {"function": "helper"}, {"source": "x = ids[a | b];"}]
    )
    def test_a_moved_or_renamed_fault_is_known(self, has_revision, kind, change):
        new, known = gated(kind(), [now := kind(**change)], has_revision)
        assert (new, known.fixed) == ([], [])
        assert [(w.finding.path, w.finding.line) for w in known.still_there] == [
            (now.path, now.line)
        ]

    @pytest.mark.parametrize("other", [survived(**OTHER), survived(function="b"), fatal()])
    def test_a_second_fault_is_new(self, has_revision, other):
        assert gated(survived(), [other, survived()], has_revision)[0] == [other]

    def test_another_fault_in_its_place_is_new(self, has_revision):
        new, known = gated(survived(), [survived(**OTHER)], has_revision)
        assert (new, known.fixed) == ([survived(**OTHER)], [])

    def test_a_mended_fault_is_fixed(self, has_revision):
        assert gated(survived(), [], has_revision)[1].fixed == [survived()]


@pytest.mark.parametrize("rule", ["out-of-bounds", "endless-loop", "crash"])
def test_a_fatal_fault_is_named_as_blocking(rule):
    [note] = gated(fatal(rule=rule), [fatal(rule=rule)], True, cut_short=True)[1].blocked
    assert f"a known {rule} ends 1 of 1" in note.text


def test_a_survived_fault_is_not_blamed_for_what_another_bug_blocks():
    assert not gated(survived(), [survived()], True, cut_short=True)[1].blocked


def test_a_search_tells_faults_apart_by_their_statement_and_looks_behind_a_fatal_one():
    wrong = Finding("decoding", "wrong-token", "error", "", subject="token_ids")

    def judge(scenario):
        found = [survived(), survived(**OTHER)]
        if scenario.settings.chunk:
            return Judgement([*found, fatal(rule="endless-loop")], cut_short=True)
        return Judgement([*found, wrong] if scenario.settings.reorder else found)

    search = Search(judge)
    search.play([SCENARIO])
    search.shrink()
    assert [witness.finding.subject for witness in search.witnesses] == [
        survived().subject,
        survived(**OTHER).subject,
        fatal().subject,
        "token_ids with reorder",
    ]


@pytest.mark.parametrize(
    ("now", "verdict"),
    [(survived(line=9, source="y = row[i];"), "fail"), (survived(function="update"), "pass")],
)
def test_a_replay_follows_a_reworded_line_within_its_file(now, verdict):
    assert (
        outcome_of_replay(survived(), SCENARIO, Judgement([now])).run.checks[0].verdict == verdict
    )


def test_a_fault_that_two_laws_hit_is_shown_once():
    findings = [survived(), survived(rule="uninitialised-value")]
    run = Run(findings=[*findings, replace(survived(), check="sampling")])
    assert merge_confirmed(run).findings == findings
