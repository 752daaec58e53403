"""Pictures and coverage in Chromium: each must show the fault, or the code."""

from dataclasses import replace

import pytest

from mtpcheck._internal.results.model import CheckResult, Finding, Run, Unreached
from mtpcheck._internal.results.pictures import (
    Divergence,
    Listing,
    LogprobEntry,
    Picture,
    Round,
    Shares,
    Stream,
)
from mtpcheck_testkit.browser import LOW_CONTRAST, PHONE, expect
from mtpcheck_testkit.stored_results import gated_run

pytestmark = pytest.mark.xdist_group("browser")

ENTRY = LogprobEntry(58, -2.0, 1, (58, 7), (-2.0, -3.0))
ALONE = Stream("A alone", (58, 75), (-2.0, -1.0), entry=ENTRY)
SERVED = replace(ALONE, name="A in the scenario")


@pytest.fixture
def draw(open_page, write_report):
    """Opens a report with a finding for each picture. The key `j` leads to the next."""

    def open_(*pictures):
        findings = [
            Finding("decoding", "rule", "error", "m", subject=str(n), picture=picture)
            for n, picture in enumerate(pictures)
        ]
        page = open_page(
            write_report([Run([CheckResult("decoding", "fail")], findings)]), "#findings"
        )
        return page, page.locator(".picture")

    return open_


def divergence(field, at=0, where=None, **got):
    stored = Divergence((1,), ALONE, replace(SERVED, **got), field, at, tolerance=2e-4)
    return Picture(divergence=replace(stored, **where or {}))


def test_a_wrong_logprob_marks_what_differs_and_not_the_token(draw):
    cases = {
        ("-2.0000", "no entry"): {"logprobs": (), "entry": None},
        ("-2.0000", "-2.0003"): {"logprobs": (-2.0003, -1.0), "entry": None},
        ("1", "4"): {"entry": replace(ENTRY, rank=4)},
        ("7", "9"): {"entry": replace(ENTRY, top_tokens=(58, 9))},
    }
    page, picture = draw(*(divergence("logprobs", **got) for got in cases.values()))
    for marked in cases:
        expect(picture.locator(".right, .wrong")).to_have_text(list(marked))
        expect(picture.locator(".token")).to_have_text(["58", "75"])
        page.keyboard.press("j")


def test_a_wrong_draft_says_what_became_of_it_and_nothing_else_looks_accepted(draw):
    rounds = {"rejected": Round(1, (20,), 0), "unverified": Round(1, (20,), 0, verified=False)}
    where = {"round": 1, "clean_draft": 125}
    page, picture = draw(
        *(divergence("draft_token_ids", 1, where, rounds=(each,)) for each in rounds.values())
    )
    for fate in rounds:
        expect(picture.locator(".fate")).to_have_text(fate)
        expect(picture.locator(".token")).to_have_text(["58", "75", "20", "125"])
        expect(picture.locator(".accepted, .right")).to_have_count(0)
        page.keyboard.press("j")


def test_a_picture_that_could_not_show_the_fault_is_left_out(draw):
    page, picture = draw(divergence("finish_reason", 2))
    expect(page.locator(".detail h2")).to_be_visible()
    expect(picture).to_have_count(0)


def test_only_the_tokens_with_a_bias_are_coloured(draw):
    shares = Shares("in all", 8192, (0.3, 0.3, 0.3, 0.1), (0.305, 0.22, 0.295, 0.18))
    _, picture = draw(Picture(shares=shares))
    expect(picture.locator(".column.bad")).to_have_text(["22%", "18%"])
    expect(picture.locator(".group small")).to_have_text(["too rarely", "too often"])


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_coverage_shows_the_patch_first_with_source_and_names(open_page, write_report, theme):
    run = gated_run()
    source = ("def propose():", *(f"    line_{n}(<i>)" for n in range(2, 41)))
    propose, reset = Listing("Drafter.propose", 1, 40, source), Listing("Drafter.reset", 41, 50)
    changed, unmeasured = run.gate.patch
    run.gate = replace(run.gate, patch=(replace(changed, listings=(propose,)), unmeasured))
    run.unreached = [Unreached("e/a.py", 3, (30,), reached=(10, 42), listings=(propose, reset))]
    page = open_page(write_report([run]), "#coverage", viewport=PHONE, color_scheme=theme)
    patch, lines = page.locator(".card").all()
    expect(patch.locator(".function summary")).to_have_text("Drafter.propose3 of 5")
    expect(patch.locator(".ran .gutter")).to_have_text(["10", "11", "13"])
    expect(patch.locator(".missed code")).to_contain_text(["line_14(<i>)", "line_15(<i>)"])
    expect(patch.locator(".tag")).to_have_text("not run, guarded at line 13")
    expect(patch).not_to_contain_text("line_30")
    expect(patch).to_contain_text("a stand-in runs in its place")
    lines.get_by_text("e/a.py").click()
    expect(lines.locator(".missed code")).to_contain_text("line_30")
    expect(lines).to_contain_text("Every line ran in 1 other function.")
    assert page.evaluate(LOW_CONTRAST) == []
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


def test_coverage_without_source_shows_line_numbers(open_page, write_report):
    run = Run([CheckResult("batch", "pass")], unreached=[Unreached("a.py", 9, (3, 4, 7))])
    page = open_page(write_report([run]), "#coverage")
    page.get_by_text("a.py").click()
    expect(page.locator(".file dd")).to_have_text("3\N{EN DASH}4, 7")
