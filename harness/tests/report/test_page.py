"""The HTML report, in Chromium."""

import json
import shlex
from dataclasses import replace
from pathlib import Path

import pytest

from mtpcheck._internal.commands.report import merge_results
from mtpcheck._internal.results.confirmed import as_bugs
from mtpcheck._internal.results.model import CheckResult, EngineInfo, Finding, Note, Run
from mtpcheck._internal.results.pictures import Divergence, Picture, Stream
from mtpcheck._internal.results.replay import load_replay

expect = pytest.importorskip(
    "playwright.sync_api", reason="not run: playwright is not installed"
).expect
expect.set_options(timeout=30_000)  # a busy machine is no failure
pytestmark = pytest.mark.xdist_group("browser")

PHONE = {"width": 375, "height": 700}
MARKUP = '</script><!--<script><img src=x onerror="alert(1)"><i>&lt;\x1b[2J\u202e\ud800'
# Opens each view and each finding, and gives what the function in its argument says of it.
TOUR = """async (probe) => {
  const { findings } = JSON.parse(document.getElementById("data").textContent);
  const views = [...document.querySelectorAll(".tabs a")].map((tab) => tab.hash);
  const said = {};
  for (const hash of [...findings.map(({ id }) => `#findings?id=${id}`), ...views]) {
    await new Promise((shown) => {
      addEventListener("hashchange", shown, { once: true });
      location.hash = hash;
    });
    document.querySelectorAll("details").forEach((details) => (details.open = true));
    said[hash] = probe();
  }
  return said;
}"""
# The texts in view whose contrast with what lies behind them is under WCAG's 4.5.
FAINT = """() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const known = new Map();
  const light = (colour) => {
    if (known.has(colour)) return known.get(colour);
    canvas.fillStyle = colour;
    canvas.fillRect(0, 0, 1, 1);
    const linear = (c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((c) => linear(c / 255));
    return known.set(colour, 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05).get(colour);
  };
  const behind = (element) => {
    const colour = getComputedStyle(element).backgroundColor;
    const clear = colour === "rgba(0, 0, 0, 0)" || element.matches(".column, .arrow");
    return clear ? behind(element.parentElement) : colour;
  };
  return [...document.body.querySelectorAll("*")].filter((element) => {
    const hasText = [...element.childNodes].some((node) => node.data?.trim());
    if (!hasText || !element.offsetParent) return false;
    const ratio = light(getComputedStyle(element).color) / light(behind(element));
    return Math.max(ratio, 1 / ratio) < 4.5;
  }).map((element) => element.outerHTML.slice(0, 80));
}"""


@pytest.fixture
def report(written, sample_runs):
    return written(*sample_runs)


def tour(page, probe):
    return page.evaluate(f"({TOUR})({probe})")


def choose(page, rule):
    page.get_by_role("searchbox").fill(rule)
    page.locator(".list .row").first.click()
    expect(page.locator(".detail .kind code")).to_have_text(rule)
    return page.locator(".detail")


def copied(page, button):
    button.click()
    expect(button).to_have_text("Copied")
    page.keyboard.press("/")
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.press("ControlOrMeta+v")
    return page.get_by_role("searchbox").input_value()


def test_the_first_screen_has_the_verdict_the_changes_and_the_matrix(opened, written):
    old, stays, new = (Finding("batch", "rule", "error", name, subject=name) for name in "abc")
    vllm, other = EngineInfo("vllm", "root"), EngineInfo("fastdeploy", "root")
    failed, skipped = CheckResult("batch", "fail"), CheckResult("metadata", "not-run", "no torch")
    runs = [Run([failed, skipped], [stays, new], engine=vllm)]
    runs.append(Run([CheckResult("batch", "pass", cases=7)], engine=other))
    runs.append(Run([CheckResult("gpu_tests", "pass", cases=3)]))
    page = opened(written(runs, [Run([failed], [old, stays], engine=vllm)]))
    expect(page.locator("h1")).to_have_text(
        "Failed 2 errors, 0 warnings, 1 check without a verdict"
    )
    expect(page.locator(".tile")).to_have_text(["1new", "1fixed", "1known"])
    cells = page.locator(".matrix .cell")
    expect(cells).to_have_text(
        ["Fail2 errors", "Pass7 cases", "Not runno torch", "Not run", "Pass3 cases"]
    )
    expect(cells.last).to_be_in_viewport()
    looks = cells.evaluate_all("all => all.map((cell) => getComputedStyle(cell).borderStyle)")
    assert looks == ["solid", "solid", "dashed", "dashed", "solid"]
    page.locator(".tile.fixed").click()
    expect(page.locator(".list .said")).to_have_text(["a"])


def test_search_and_filters_narrow_the_list_and_live_in_the_address(opened, report):
    page = opened(report)
    page.locator("a.cell.fail", has_text="3 errors").click()
    rules = page.locator(".list .where > :first-child")
    page.get_by_label("Filter by status").select_option("new")
    expect(rules).to_have_text(["calls/missing-argument", "decoding/wrong-draft"])  # it crashed too
    page.get_by_role("searchbox").fill("SHAPE _drafter.py")
    expect(rules).to_have_text(["calls/missing-argument"])
    page.reload()
    expect(rules).to_have_text(["calls/missing-argument"])
    expect(page.get_by_label("Filter by check")).to_have_value("decoding")
    page.get_by_label("Filter by severity").select_option("warning")
    page.get_by_role("link", name="Clear the filters").click()
    expect(rules.filter(has_text="batch/wrong-owner")).to_be_visible()


def test_each_kind_of_finding_has_its_picture(opened, report):
    page = opened(report, "#findings")
    call = choose(page, "calls/missing-argument")
    expect(call.locator(".line.wrong")).to_contain_text("probabilities(logits, batch)")
    expect(call.locator(".kind")).to_contain_text("confirmed")
    expect(call.locator(".signature")).to_have_text("probabilities(logits, batch, shape)")
    expect(call.locator(".sites .outcome")).to_have_text(["TypeError", "OK"])
    expect(call.locator(".line.added")).to_contain_text("shape=shape")
    slots = choose(page, "batch/wrong-owner")
    expect(slots.locator(".slot.wrong")).to_have_text(["BA's value", "AB's value"])
    alias = choose(page, "aliasing/shared-rebind")
    expect(alias.locator(".node :is(b, code)")).to_have_text(
        ["StaticSinkBuilder.build()", "block_table", "drafter_common"]
    )
    streams = choose(page, "decoding/wrong-draft")
    expected, got = (json.loads(text) for text in streams.locator("dd code").all_inner_texts())
    expect(streams.locator(".draft.wrong")).to_have_text(str(got[-1]))
    expect(streams.locator(".draft.right")).to_have_text(str(expected[-1]))
    expect(streams.locator(".stats")).to_contain_text("margin")
    expect(choose(page, "sampling/biased").locator(".column")).to_have_count(12)


def test_charts_show_the_stored_numbers(opened, written, sample_runs):
    (latest, faults), earlier = sample_runs
    (now,) = latest.measurements
    drop = Finding("acceptance", "drop", "error", "m", notes=(Note("workload", now.workload),))
    slower = replace(drop, check="speed", subject="speed-up: work")
    with_drop = replace(latest, findings=[*latest.findings, drop, slower])
    page = opened(written([with_drop, faults], earlier), "#findings?check=speed")
    expect(page.locator(".detail .legend")).to_contain_text("speed-up")
    page.get_by_label("Filter by check").select_option("acceptance")
    expect(page.locator(".detail circle")).to_have_count(3 * len(now.drafted))
    page.get_by_role("link", name="Acceptance", exact=True).click()
    bars = page.locator(".card").first.locator(".column.now")
    expect(bars).to_have_count(len(now.drafted))
    heights = bars.evaluate_all("all => all.map((bar) => bar.getBoundingClientRect().height)")
    assert [h / heights[0] for h in heights] == pytest.approx(
        [accepted / now.accepted[0] for accepted in now.accepted], abs=0.01
    )
    page.get_by_role("link", name="Trends").click()
    errors = ", ".join(str(len(as_bugs(run).errors)) for run in (*earlier, with_drop))
    expect(page.get_by_role("img", name=f"errors: {errors}.")).to_be_visible()
    page.get_by_role("link", name="Coverage").click()
    total = sum(file.total for file in latest.unreached)
    expect(page.get_by_text(f"of {total:,} lines").first).to_be_visible()
    mixes = next(check.mixes for check in latest.checks if check.mixes)
    row, column = (mixes.values.index(value) for value in ("drafts=2", "reorder=1"))
    cell = page.get_by_title("drafts=2 with reorder=1").first
    expect(cell).to_have_text(str(mixes.cases[row][column]))
    page.get_by_role("link", name="Faults").click()
    caught = sum(len(f.caught_by) + f.caught_by_usual_test for f in faults.faults)
    expect(page.locator(".hit.caught")).to_have_count(caught)


def test_a_check_against_earlier_nights_counts_those_and_not_cases(opened, written):
    check = CheckResult("speed", "pass", notes=(Note("against", "5 earlier nights"),))
    page = opened(written([Run([check])]))
    expect(page.locator(".cell.pass small")).to_have_text("against 5 earlier nights")


def test_a_wrong_draft_does_not_mark_the_logprobs(opened, written):
    streams = (Stream(name, (5,), (-1.0,)) for name in "ab")
    picture = Picture(divergence=Divergence((1,), *streams, "draft_token_ids", 0))
    finding = Finding("compare", "other-draft", "error", "m", subject="drafts", picture=picture)
    page = opened(written([Run([CheckResult("compare", "fail")], [finding])]), "#findings")
    expect(page.locator(".logprob")).to_have_count(2)
    expect(page.locator(".logprob.wrong")).to_have_count(0)
    expect(page.locator(".detail .where .place")).to_have_text("drafts")


def test_the_committed_sample_gives_a_link_and_a_command_that_work(opened, sample):
    page = opened(sample, "#findings")
    detail = choose(page, "batch/wrong-owner")
    command = shlex.split(copied(page, detail.locator(".command button")))
    assert command[:2] == ["mtpcheck", "replay"]
    assert load_replay(Path(command[2])).finding.rule == "wrong-owner"
    link = copied(page, choose(page, "batch/wrong-owner").locator(".kind button"))
    page.goto("about:blank")
    page.goto(link)
    expect(page.locator(".detail .kind code")).to_have_text("batch/wrong-owner")
    page.goto(f"{link}0")
    expect(page.get_by_text("no such finding")).to_be_visible()


def test_source_links_go_to_the_commit_unless_the_file_was_edited(opened, written):
    origin = {"commit": "abc123", "remote": "https://example.org/team/engine", "folder": "src/"}
    engine = EngineInfo("vllm", "root", "0.1", "root/vllm", edited=("b.py",), **origin)
    engine = replace(engine, device="cuda:0", stand_ins=("a stub platform",))
    findings = [Finding("calls", "r", "error", "m", path, 7) for path in ("a #.py", "b.py")]
    run = Run([CheckResult("calls", "fail")], findings, engine=engine, seed=41)
    page = opened(written([run]), "#findings")
    address = "https://example.org/team/engine/blob/abc123/src/a%20%23.py#L7"
    expect(page.locator(".detail a.place")).to_have_attribute("href", address)
    expect(page.locator(".command code")).to_have_text("mtpcheck scan 'a #.py' --checks calls")
    page.keyboard.press("j")
    expect(page.locator(".detail span.place")).to_have_text("b.py:7")
    page.get_by_role("link", name="Setup").click()
    for fact in ("vllm 0.1", "abc123", "cuda:0", "a stub platform", "seed 41"):
        expect(page.locator(".facts")).to_contain_text(fact)


def test_the_keyboard_reaches_every_finding_of_a_long_list(opened, written):
    findings = [Finding("batch", "rule", "error", f"bug {n}.", subject=str(n)) for n in range(250)]
    page = opened(written([Run([CheckResult("batch", "fail")], findings)]))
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


def test_every_view_is_legible_in_both_themes(opened, report):
    page = opened(report, color_scheme="dark")
    backgrounds = set()
    for _ in ("dark", "light"):
        assert {view: faint for view, faint in tour(page, FAINT).items() if faint} == {}
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        page.get_by_label("Switch between light and dark").click()
    assert len(backgrounds) == 2


def test_every_view_fits_a_phone(opened, report):
    page = opened(report, viewport=PHONE, has_touch=True)
    widths = tour(page, "() => document.documentElement.scrollWidth")
    assert set(widths.values()) == {PHONE["width"]}
    page.get_by_role("link", name="Findings").tap()
    expect(page.locator(".detail")).to_be_hidden()
    page.locator(".row").last.tap()
    expect(page.locator(".detail h2")).to_be_in_viewport()
    page.get_by_role("link", name="All findings").tap()
    expect(page.locator(".row").last).to_be_in_viewport()


def test_markup_in_any_string_stays_text(opened, written, sample_runs, with_markup):
    runs, earlier = with_markup(sample_runs, MARKUP)
    runs[0].engine = replace(runs[0].engine, commit="c", remote="javascript:alert(1)//")
    page = opened(written(runs, earlier))
    probe = """() => [
      document.querySelectorAll("img, i, main script, a:not([href^='#'])").length,
      document.querySelector("main").textContent.includes('<img src=x onerror="alert(1)">'),
      /[\\x1b\\u202e]/.test(document.querySelector("main").textContent),
    ]"""
    seen = tour(page, probe)
    assert len(seen) > 14
    assert {view: said for view, said in seen.items() if said != [0, True, False]} == {}


def test_a_result_from_before_pictures_opens(opened, tmp_path):
    merge_results([Path(__file__).parents[1] / "stored/1"], tmp_path)
    commands = tour(opened(tmp_path), "() => document.querySelector('.command')?.textContent")
    assert sum("mtpcheck replay" in (text or "") for text in commands.values()) >= 4


def test_without_scripts_the_verdict_and_the_findings_are_there_as_text(opened, report):
    page = opened(report, java_script_enabled=False)
    assert page.locator("h1").inner_text().startswith("Failed")
    assert "request B has request A's value" in page.locator("pre").inner_text()
