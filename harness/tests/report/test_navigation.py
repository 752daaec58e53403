"""Finding one's way through the page in Chromium: folders, filters, counts, links and phones."""

import re
from dataclasses import replace

import pytest

from mtpcheck._internal.report.finding_ids import _digest
from mtpcheck._internal.results.changes import finding_key
from mtpcheck._internal.results.model import (
    CheckResult,
    EngineInfo,
    Finding,
    ModelResult,
    Note,
    Run,
)
from mtpcheck_testkit.browser import PHONE, expect

pytestmark = pytest.mark.xdist_group("browser")

VLLM = EngineInfo("vllm", "/ci/vllm", "0.1", device="cpu", commit="1a2b3c4d5e")
CALL = Finding("calls", "missing-argument", "error", "call", "e/spec_decode/mtp.py", 3, subject="f")
CRASH = replace(CALL, check="decoding", rule="crash", message="crash", subject="TypeError in f")
CITES = (Note("defined at", "f()", "e/spec_decode/mtp.py", 9),)
OWNER = Finding("batch", "wrong-owner", "error", "owner", "e/worker/batch.py", 5, notes=CITES)
TOKEN = Finding("decoding", "wrong-token", "error", "token", subject="token_ids")
DOUBT = replace(CALL, severity="warning", message="doubt", path="e/spec_decode/a/b.py", subject="g")
OLD = replace(TOKEN, rule="wrong-end", message="old")
CHECKS = [CheckResult(name, "fail") for name in ("calls", "batch", "decoding")]
RUN = Run(CHECKS, [CALL, CRASH, OWNER, TOKEN, DOUBT], engine=VLLM)
IN_SPEC_DECODE = ["call", "doubt"]


@pytest.fixture
def report(write_report):
    return write_report([RUN], [Run(CHECKS, [OLD], engine=VLLM)])


def listed(page):
    return page.locator(".list .said")


def test_findings_are_searched_filtered_and_grouped_by_their_own_folder(open_page, report):
    page = open_page(report, "#findings")
    expect(page.locator(".row .path").first).to_have_text("e/spec_decode/mtp.py:3")
    page.get_by_role("searchbox").fill("spec_decode/")
    expect(listed(page)).to_have_text(IN_SPEC_DECODE)
    page.get_by_role("searchbox").fill("")
    page.get_by_label("Filter by folder").select_option("e/spec_decode/")
    expect(listed(page)).to_have_text(IN_SPEC_DECODE)
    page.get_by_label("Filter by folder").select_option("")
    page.get_by_label("Group the findings").select_option("folder")
    folders = ["e/spec_decode/1", "e/worker/1", "No file2", "e/spec_decode/a/1"]
    expect(page.locator(".list .folder")).to_have_text(folders)
    expect(listed(page)).to_have_text(["call", "owner", "token", "old", "doubt"])


def test_filters_survive_back_and_a_change_of_tab(open_page, report):
    page = open_page(report, "#findings")
    page.locator(".row", has_text="owner").click()
    page.get_by_label("Filter by check").select_option("calls")
    page.go_back()
    expect(page).to_have_url(re.compile(r"#findings\?check=calls$"))
    page.get_by_role("link", name="Setup").click()
    page.get_by_role("link", name="Findings").click()
    expect(listed(page)).to_have_text(IN_SPEC_DECODE)
    page.get_by_role("link", name="Overview").click()
    page.keyboard.press("/")
    expect(page.get_by_label("Filter by check")).to_have_value("calls")


def test_back_undoes_a_link_that_cleared_the_filters(open_page, report):
    page = open_page(report, "#findings?q=nothing")
    page.get_by_role("link", name="Clear the filters").click()
    expect(listed(page)).to_have_count(5)
    page.go_back()
    expect(page.get_by_role("searchbox")).to_have_value("nothing")


def test_the_cells_add_up_to_the_verdict_and_open_what_they_count(open_page, report):
    page = open_page(report)
    expect(page.locator("h1")).to_have_text("Failed 3 errors, 1 warning")
    counts = ["1 error, 1 warning", "1 error", "1 error, 1 more under calls"]
    expect(page.locator(".cell small")).to_have_text(counts)
    assert all(f"**{text}**" in (report / "summary.md").read_text() for text in counts)
    page.locator("a.cell").last.click()
    expect(listed(page)).to_have_text(["call", "token"])


def test_checks_are_explained_and_a_finding_that_was_not_rechecked_says_why(open_page, report):
    page = open_page(report)
    expect(page.get_by_role("rowheader", name="batch")).to_contain_text("the wrong request")
    page.locator(".row", has_text="wrong-end").click()
    expect(page.locator(".detail .check")).to_contain_text("decoding looks for wrong tokens")
    reason = "decoding/crash at e/spec_decode/mtp.py:3 now ends scenarios early"
    expect(page.locator(".detail").get_by_text(reason)).to_have_count(1)


def test_on_a_phone_the_keys_move_through_the_list_and_back_returns_to_it(open_page, report):
    page = open_page(report, viewport=PHONE)
    page.get_by_role("link", name="Findings").click()
    page.locator(".list .row").first.focus()
    page.keyboard.press("ArrowDown")
    expect(page.locator(".row:focus .said")).to_have_text("owner")
    expect(page.locator(".detail")).to_be_hidden()
    page.keyboard.press("Enter")
    expect(page.locator(".detail:focus h2")).to_have_text("owner")
    page.keyboard.press("j")
    expect(page.locator(".detail:focus h2")).to_have_text("token")
    page.go_back()
    expect(page.locator(".row:focus .said")).to_have_text("token")


def test_a_link_opens_its_finding_after_the_columns_have_changed(open_page, write_report):
    def at(*commits):
        return write_report([replace(RUN, engine=replace(VLLM, commit=c)) for c in commits])

    page = open_page(at("aaa", "bbb"), "#findings?engine=1&q=owner")
    link = "#findings?id=" + page.locator(".row").get_attribute("data-id")
    released = "#findings?id=" + _digest("vllm (bbb)", tuple(finding_key(OWNER)))
    for commits, fragment, label in (
        (("aaa", "bbb"), released, "vllm (bbb)"),
        (("ccc", "ddd"), link, "vllm (ddd)"),
        (("eee",), link, "vllm"),
    ):
        page.goto("about:blank")
        page.goto((at(*commits) / "index.html").as_uri() + fragment)
        expect(page.locator(".detail .where > *")).to_have_text(["e/worker/batch.py:5", label])


def test_each_model_has_its_verdict_and_a_finding_names_its_models(open_page, write_report):
    models = (ModelResult("tiny:A", "fail", cases=4), ModelResult("tiny:B", "not-run", "no kernel"))
    run = Run([CheckResult("decoding", "fail", models=models)], [TOKEN.on_models(["tiny:A"])])
    page = open_page(write_report([run]))
    expect(page.locator(".row .where")).to_contain_text("tiny:A")
    page.get_by_role("link", name="Setup").first.click()
    expect(page.locator(".models .file")).to_contain_text(["tiny:AFail4 cases", "no kernel"])


def test_the_page_says_which_engine_a_replay_will_use(open_page, write_report):
    in_cache = "/ci/.cache/mtpcheck/sources/fastdeploy-564c78d78"
    engines = {
        "checkout of vllm in the folder where you run.*Commit 1a2b3c4d5e": VLLM,
        "vllm@0.2, which mtpcheck sets up": replace(VLLM, version="0.2", named_as="vllm@0.2"),
        "fastdeploy@564c78d78, which": EngineInfo("fastdeploy", in_cache),
        "A server. Add its URL": EngineInfo("server", "http://localhost:8000"),
    }
    finding = replace(OWNER, replay="replays/batch-1.json")
    runs = [Run(CHECKS, [finding], engine=engine) for engine in engines.values()]
    page = open_page(write_report(runs), "#findings")
    for text in engines:
        expect(page.locator(".target")).to_contain_text(re.compile(text))
        page.keyboard.press("j")
