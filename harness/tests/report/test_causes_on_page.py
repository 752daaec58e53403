"""A finding's suspects and steps in Chromium."""

import pytest

from mtpcheck_testkit.browser import LOW_CONTRAST, PHONE, expect
from mtpcheck_testkit.stored_results import MARKUP, located_run, with_markup

pytestmark = pytest.mark.xdist_group("browser")


def test_the_suspects_show_their_source_and_the_steps_show_the_failure(open_page, write_report):
    page = open_page(write_report([located_run()]), "#findings?q=spec/")
    expect(page.locator(".row .path")).to_have_text("suspect: e/spec/f1.py:11")
    expect(page.locator(".story")).to_have_text("B was preempted in step 8.")
    suspects = page.locator(".suspects li")
    expect(suspects.locator("summary")).to_have_text([f"{n}. Runner.f{n}" for n in (1, 2, 3, 4)])
    expect(suspects.locator(".line.noted:visible code")).to_have_text(
        [f"history[{n}] = []" for n in (1, 2, 3)]
    )
    link = "https://example.org/e/blob/abc/python/e/spec/f1.py#L11"
    expect(suspects.first.locator("a")).to_have_attribute("href", link)
    numbers = page.locator(".trace tbody th")
    expect(numbers).to_have_text([str(number) for number in range(3, 11)])
    expect(page.locator(".trace .fail th")).to_have_text("9")
    expect(page.locator(".trace .own").first).to_have_text("B")
    expect(page.locator(".trace")).to_contain_text("B is preempted.")
    page.get_by_role("button", name="Show all 12 steps").click()
    expect(numbers).to_have_count(12)


def test_they_are_legible_on_a_phone_and_their_markup_stays_text(open_page, write_report):
    page = open_page(
        write_report([with_markup(located_run(), MARKUP)]), "#findings", viewport=PHONE
    )
    page.locator(".row").click()
    for part in (".story", ".suspects", ".trace"):
        expect(page.locator(part)).to_contain_text("<script")
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    for theme in ("light", "dark"):
        page.emulate_media(color_scheme=theme)
        assert page.evaluate(LOW_CONTRAST) == []
