"""The HTML report, in Chromium."""

import json
import shlex
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from mtpcheck._internal.commands.report import merge_results
from mtpcheck._internal.results.confirmed import merge_confirmed
from mtpcheck._internal.results.model import CheckResult, EngineInfo, Finding, Note, Run
from mtpcheck._internal.results.pictures import Divergence, Picture, Round, Stream
from mtpcheck._internal.results.replay import load_replay
from mtpcheck_testkit.browser import LOW_CONTRAST, PHONE, expect
from mtpcheck_testkit.stored_results import FORMAT_1, SAMPLE, gated_run, with_markup

pytestmark = pytest.mark.xdist_group("browser")

MARKUP = '</script><!--<script><img src=x onerror="alert(1)"><i>&lt;\x1b[2J\u202e\ud800'
# Opens each finding and each view, calls `probe` there, and returns the results by URL fragment.
VISIT_ALL = """async (probe) => {
  const { findings } = JSON.parse(document.getElementById("data").textContent);
  const views = [...document.querySelectorAll(".tabs a")].map((tab) => tab.hash);
  const results = {};
  for (const hash of [...findings.map(({ id }) => `#findings?id=${id}`), ...views]) {
    await new Promise((shown) => {
      addEventListener("hashchange", shown, { once: true });
      location.hash = hash;
    });
    document.querySelectorAll("details").forEach((details) => (details.open = true));
    results[hash] = probe();
  }
  return results;
}"""


@pytest.fixture
def sample_report(write_report, sample_runs):
    return write_report(*sample_runs)


def visit_all(page, probe):
    return page.evaluate(f"({VISIT_ALL})({probe})")


def select_finding(page, rule):
    """Open the first finding of a rule, and return the detail pane."""
    page.get_by_role("searchbox").fill(rule)
    page.locator(".list .row").first.click()
    expect(page.locator(".detail .kind code")).to_have_text(rule)
    return page.locator(".detail")


def copied_text(page, button):
    """Click a copy button, and read the clipboard by pasting it into the search box."""
    button.click()
    expect(button).to_have_text("Copied")
    page.keyboard.press("/")
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.press("ControlOrMeta+v")
    return page.get_by_role("searchbox").input_value()


@pytest.fixture
def overview(open_page, write_report):
    """The overview of two engines and the GPU tests, with a new, a known and a fixed finding."""
    fixed, known, new = (Finding("batch", "rule", "error", name, subject=name) for name in "abc")
    vllm, fastdeploy = EngineInfo("vllm", "root"), EngineInfo("fastdeploy", "root")
    failed, skipped = CheckResult("batch", "fail"), CheckResult("metadata", "not-run", "no torch")
    runs = [
        Run([failed, skipped], [known, new], engine=vllm),
        Run([CheckResult("batch", "pass", cases=7)], engine=fastdeploy),
        Run([CheckResult("gpu_tests", "pass", cases=3)]),
    ]
    return open_page(write_report(runs, [Run([failed], [fixed, known], engine=vllm)]))


def test_the_overview_has_the_verdict_and_the_changes(overview):
    verdict = "Failed 2 errors, 0 warnings, 1 check without a verdict"
    expect(overview.locator("h1")).to_have_text(verdict)
    expect(overview.locator(".tile")).to_have_text(["1new", "1fixed", "1known"])


def test_the_matrix_is_on_the_first_screen_and_marks_checks_that_did_not_run(overview):
    cells = overview.locator(".matrix .cell")
    expect(cells).to_have_text(
        ["Fail2 errors", "Pass7 cases", "Not runno torch", "Not run", "Pass3 cases"]
    )
    expect(cells.last).to_be_in_viewport()
    borders = cells.evaluate_all("all => all.map((cell) => getComputedStyle(cell).borderStyle)")
    assert borders == ["solid", "solid", "dashed", "dashed", "solid"]


def test_a_tile_leads_to_the_findings_with_its_status(overview):
    overview.locator(".tile.fixed").click()
    expect(overview.locator(".list .said")).to_have_text(["a"])


def test_a_gated_overview_leads_with_what_is_new(open_page, write_report):
    page = open_page(write_report([gated_run()]))
    expect(page.locator("h1")).to_contain_text("1 new error, 1 new warning, 1 known error")
    expect(page.locator(".verdict .where")).to_contain_text("against main (1a2b3c4d5)")
    expect(page.locator(".first .said")).to_have_text(
        ["new bug", "new doubt", "old crash", "old doubt", "mended bug", "hidden bug"]
    )
    expect(page.locator(".tile")).to_have_text(["2new", "1fixed", "2known", "1not rechecked"])
    expect(page.locator(".doubt")).to_have_text("masked")


def test_a_green_overview_says_what_is_blocked_and_what_it_rests_on(open_page, write_report):
    page = open_page(write_report([gated_run(red=False)]))
    expect(page.locator("h1")).to_contain_text("Passed")
    expect(page.locator(".blocked dd")).to_contain_text("draft_logprobs")
    expect(page.locator(".blocked dd")).to_be_in_viewport()
    cells = ["Pass1 known warning", "Not selected", "Pass1 known error, partly blocked"]
    expect(page.locator(".cell")).to_have_text([*cells, "Not runallowed: no sampler"])
    facts = ["2 stand-ins", "profile quick, seed 41", "97%", "batch", "sampling", "parallelism"]
    expect(page.locator(".basis dd")).to_contain_text(facts)
    expect(page.locator(".gaps li")).to_contain_text(["line 13: step > 2", "a stand-in runs"])


def test_a_known_error_is_listed_among_the_errors(open_page, write_report):
    page = open_page(write_report([gated_run(red=False)]), "#findings?status=known&severity=error")
    expect(page.locator(".list .said")).to_have_text(["old crash"])
    expect(page.locator(".detail .badge")).to_have_text(["known error"])


def test_a_gated_report_is_legible_on_a_phone_and_its_markup_stays_text(open_page, write_report):
    page = open_page(write_report([with_markup(gated_run(), MARKUP)]), viewport=PHONE)
    probe = f"""() => [
      document.querySelectorAll("img, i, main script").length,
      document.documentElement.scrollWidth,
      ({LOW_CONTRAST})(),
    ]"""
    seen = visit_all(page, probe)
    assert {view: got for view, got in seen.items() if got != [0, PHONE["width"], []]} == {}


def test_search_and_filters_narrow_the_list_and_survive_a_reload(open_page, sample_report):
    page = open_page(sample_report)
    page.locator("a.cell.fail", has_text="1 more under calls").click()
    rules = page.locator(".list .where > :first-child")
    page.get_by_label("Filter by status").select_option("new")
    # The call is listed under `decoding` because that law crashed on it.
    expect(rules).to_have_text(["calls/missing-argument", "decoding/wrong-draft"])
    page.get_by_role("searchbox").fill("MISSING _drafter.py")
    expect(rules).to_have_text(["calls/missing-argument"])
    page.reload()
    expect(rules).to_have_text(["calls/missing-argument"])
    expect(page.get_by_label("Filter by check")).to_have_value("decoding")
    page.get_by_label("Filter by severity").select_option("warning")
    page.get_by_role("link", name="Clear the filters").click()
    expect(rules.filter(has_text="batch/wrong-owner")).to_be_visible()


@pytest.fixture
def findings_view(open_page, sample_report):
    return open_page(sample_report, "#findings")


def test_a_failing_call_shows_its_line_its_callee_and_a_fix(open_page, tmp_path):
    merge_results([FORMAT_1 / "sample_report/night-3"], tmp_path)
    detail = select_finding(open_page(tmp_path, "#findings"), "calls/missing-argument")
    expect(detail.locator(".line.wrong")).to_contain_text("probabilities(logits, batch)")
    expect(detail.locator(".kind")).to_contain_text("confirmed")
    expect(detail.locator(".signature")).to_have_text("probabilities(logits, batch, shape)")
    expect(detail.locator(".sites .outcome")).to_have_text(["TypeError", "OK"])
    expect(detail.locator(".line.added")).to_contain_text("shape=shape")


def test_a_batch_finding_marks_the_slots_with_the_wrong_values(findings_view):
    detail = select_finding(findings_view, "batch/wrong-owner")
    expect(detail.locator(".slot.wrong")).to_have_text(["BA's value", "AB's value"])


def test_an_aliasing_finding_shows_the_writer_the_field_and_the_other_holder(findings_view):
    detail = select_finding(findings_view, "aliasing/shared-rebind")
    expect(detail.locator(".node :is(b, code)")).to_have_text(
        ["StaticSinkBuilder.build()", "block_table", "drafter_common"]
    )


def test_a_wrong_draft_is_shown_beside_the_expected_one(open_page, tmp_path):
    merge_results([FORMAT_1 / "sample_report/night-3"], tmp_path)
    detail = select_finding(open_page(tmp_path, "#findings"), "decoding/wrong-draft")
    expected, got = (json.loads(text) for text in detail.locator("dd code").all_inner_texts())
    expect(detail.locator(".draft.wrong")).to_have_text(str(got[-1]))
    expect(detail.locator(".wanted")).to_have_text(str(expected[-1]))
    expect(detail.locator(".stats")).to_contain_text("margin")


def test_biased_sampling_is_shown_as_a_bar_chart(findings_view):
    expect(select_finding(findings_view, "sampling/biased").locator(".column")).to_have_count(12)


@pytest.fixture
def charted(open_page, write_report, sample_runs):
    """The sample's runs, with a drop in acceptance and one in speed added, and their open page."""
    (latest, faults), earlier = sample_runs
    (measured,) = latest.measurements
    drop = Finding("acceptance", "drop", "error", "m", notes=(Note("workload", measured.workload),))
    slowdown = replace(drop, check="speed", subject="speed-up: work")
    latest = replace(latest, findings=[*latest.findings, drop, slowdown])
    page = open_page(write_report([latest, faults], earlier), "#findings?check=speed")
    return SimpleNamespace(
        page=page, latest=latest, earlier=earlier, measured=measured, faults=faults.faults
    )


def test_a_drop_is_shown_with_a_chart_of_the_nights(charted):
    expect(charted.page.locator(".detail .legend")).to_contain_text("speed-up")
    charted.page.get_by_label("Filter by check").select_option("acceptance")
    expect(charted.page.locator(".detail circle")).to_have_count(3 * len(charted.measured.drafted))


def test_the_acceptance_bars_are_proportional_to_the_accepted_drafts(charted):
    charted.page.get_by_role("link", name="Acceptance", exact=True).click()
    bars = charted.page.locator(".card").first.locator(".column.now")
    expect(bars).to_have_count(len(charted.measured.drafted))
    heights = bars.evaluate_all("all => all.map((bar) => bar.getBoundingClientRect().height)")
    accepted = charted.measured.accepted
    assert [height / heights[0] for height in heights] == pytest.approx(
        [count / accepted[0] for count in accepted], abs=0.01
    )


def test_the_trends_view_has_the_errors_of_each_night(charted):
    charted.page.get_by_role("link", name="Trends").click()
    errors = ", ".join(
        str(len(merge_confirmed(run).errors)) for run in (*charted.earlier, charted.latest)
    )
    expect(charted.page.get_by_role("img", name=f"errors: {errors}.")).to_be_visible()


def test_the_coverage_view_has_the_stored_counts_of_lines_and_feature_pairs(charted):
    charted.page.get_by_role("link", name="Coverage").click()
    total = sum(file.total for file in charted.latest.unreached)
    expect(charted.page.get_by_text(f"of {total:,} lines").first).to_be_visible()
    mixes = next(check.mixes for check in charted.latest.checks if check.mixes)
    row, column = (mixes.values.index(value) for value in ("drafts=2", "reorder=1"))
    cell = charted.page.get_by_title("drafts=2 with reorder=1").first
    expect(cell).to_have_text(str(mixes.cases[row][column]))


def test_the_faults_view_marks_every_catch(charted):
    charted.page.get_by_role("link", name="Faults").click()
    caught = sum(len(fault.caught_by) + fault.caught_by_usual_test for fault in charted.faults)
    expect(charted.page.locator(".hit.caught")).to_have_count(caught)


def test_a_regression_check_shows_its_number_of_nights_in_place_of_cases(open_page, write_report):
    check = CheckResult("speed", "pass", notes=(Note("against", "5 earlier nights"),))
    page = open_page(write_report([Run([check])]))
    expect(page.locator(".cell.pass small")).to_have_text("against 5 earlier nights")


def test_a_wrong_draft_does_not_mark_the_logprobs(open_page, write_report):
    streams = (Stream(name, (5,), (-1.0,), (Round(0, (n,), 0),)) for n, name in enumerate("ab"))
    picture = Picture(divergence=Divergence((1,), *streams, "draft_token_ids", 0, round=0))
    finding = Finding("compare", "other-draft", "error", "m", subject="drafts", picture=picture)
    page = open_page(write_report([Run([CheckResult("compare", "fail")], [finding])]), "#findings")
    expect(page.locator(".picture .wrong")).to_have_text(["1"])
    expect(page.locator(".detail .where .place")).to_have_text("drafts")


def test_the_committed_sample_gives_a_replay_command_whose_file_loads(open_page):
    page = open_page(SAMPLE, "#findings")
    detail = select_finding(page, "batch/wrong-owner")
    command = shlex.split(copied_text(page, detail.locator(".command button")))
    assert command[:2] == ["mtpcheck", "replay"]
    assert load_replay(Path(command[2])).finding.rule == "wrong-owner"


def test_a_copied_link_opens_its_finding_and_a_wrong_link_says_so(open_page):
    page = open_page(SAMPLE, "#findings")
    link = copied_text(page, select_finding(page, "batch/wrong-owner").locator(".kind button"))
    page.goto("about:blank")
    page.goto(link)
    expect(page.locator(".detail .kind code")).to_have_text("batch/wrong-owner")
    page.goto(link.replace("id=", "id=0"))
    expect(page.get_by_text("no such finding")).to_be_visible()


@pytest.fixture
def checkout_page(open_page, write_report):
    """The findings of a checkout: the first in a committed file, the second in an edited one."""
    origin = {"commit": "abc123", "remote": "https://example.org/team/engine", "folder": "src/"}
    engine = EngineInfo("vllm", "root", "0.1", "root/vllm", edited=("b.py",), **origin)
    engine = replace(engine, device="cuda:0", stand_ins=("a stub platform",))
    findings = [Finding("calls", "r", "error", "m", path, 7) for path in ("a #.py", "b.py")]
    run = Run([CheckResult("calls", "fail")], findings, engine=engine, seed=41)
    return open_page(write_report([run]), "#findings")


def test_source_links_go_to_the_commit_unless_the_file_was_edited(checkout_page):
    url = "https://example.org/team/engine/blob/abc123/src/a%20%23.py#L7"
    expect(checkout_page.locator(".detail a.place")).to_have_attribute("href", url)
    checkout_page.keyboard.press("j")
    expect(checkout_page.locator(".detail span.place")).to_have_text("b.py:7")


def test_a_source_finding_gives_a_scan_command_with_its_path_quoted(checkout_page):
    command = "mtpcheck scan 'a #.py' --checks calls"
    expect(checkout_page.locator(".command code")).to_have_text(command)


def test_the_setup_view_says_what_was_checked(checkout_page):
    checkout_page.get_by_role("link", name="Setup").click()
    for fact in ("vllm 0.1", "abc123", "cuda:0", "a stub platform", "seed 41"):
        expect(checkout_page.locator(".facts")).to_contain_text(fact)


def test_the_keyboard_reaches_every_finding_of_a_long_list(open_page, write_report):
    findings = [Finding("batch", "rule", "error", f"bug {n}.", subject=str(n)) for n in range(250)]
    page = open_page(write_report([Run([CheckResult("batch", "fail")], findings)]))
    page.keyboard.press("/")
    page.keyboard.type("bug 99.")
    page.keyboard.press("Enter")
    expect(page.locator(".row:focus")).to_contain_text("bug 99.")
    page.keyboard.press("Tab")
    expect(page.locator(".pane :focus")).to_have_text("Copy link")
    page.get_by_role("searchbox").fill("")
    expect(page.locator(".row")).to_have_count(100)
    page.locator(".row").last.press("Enter")
    expect(page.locator(".detail h2")).to_have_text("bug 99.")
    page.keyboard.press("ArrowDown")
    expect(page.locator(".row:focus")).to_contain_text("bug 100.")
    page.keyboard.press("k")
    expect(page.locator(".detail h2")).to_have_text("bug 99.")
    page.get_by_role("button", name="Show more").press("Enter")
    expect(page.locator(".row")).to_have_count(200)


def test_every_view_is_legible_in_both_themes(open_page, sample_report):
    page = open_page(sample_report, color_scheme="dark")
    backgrounds = set()
    for _ in ("dark", "light"):
        assert {
            view: elements for view, elements in visit_all(page, LOW_CONTRAST).items() if elements
        } == {}
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        page.get_by_label("Switch between light and dark").click()
    assert len(backgrounds) == 2


def test_every_view_fits_a_phone(open_page, sample_report):
    page = open_page(sample_report, viewport=PHONE, has_touch=True)
    widths = visit_all(page, "() => document.documentElement.scrollWidth")
    assert set(widths.values()) == {PHONE["width"]}


def test_a_phone_shows_either_the_list_or_one_finding(open_page, sample_report):
    page = open_page(sample_report, viewport=PHONE, has_touch=True)
    page.get_by_role("link", name="Findings").tap()
    expect(page.locator(".detail")).to_be_hidden()
    page.locator(".row").last.tap()
    expect(page.locator(".detail h2")).to_be_in_viewport()
    page.get_by_role("link", name="All findings").tap()
    expect(page.locator(".row").last).to_be_in_viewport()


def test_markup_in_any_string_stays_text(open_page, write_report, sample_runs):
    runs, earlier = with_markup(sample_runs, MARKUP)
    runs[0].engine = replace(runs[0].engine, commit="c", remote="javascript:alert(1)//")
    page = open_page(write_report(runs, earlier))
    probe = """() => [
      document.querySelectorAll("img, i, main script, a:not([href^='#'])").length,
      document.querySelector("main").textContent.includes('<img src=x onerror="alert(1)">'),
      /[\\x1b\\u202e]/.test(document.querySelector("main").textContent),
    ]"""
    seen = visit_all(page, probe)
    assert len(seen) > 14
    assert {view: results for view, results in seen.items() if results != [0, True, False]} == {}


def test_a_result_without_pictures_still_gives_replay_commands(open_page, tmp_path):
    merge_results([FORMAT_1], tmp_path)
    commands = visit_all(
        open_page(tmp_path), "() => document.querySelector('.command')?.textContent"
    )
    assert sum("mtpcheck replay" in (text or "") for text in commands.values()) >= 4


def test_without_scripts_the_verdict_and_the_findings_are_there_as_text(open_page, sample_report):
    page = open_page(sample_report, java_script_enabled=False)
    assert page.locator("h1").inner_text().startswith("Failed")
    assert "request B has request A's value" in page.locator("pre").inner_text()
