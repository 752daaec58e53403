"""Renders runs as JUnit XML.

Each run is a test suite. Each error is a failed test case, and a check without errors is one case.
"""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from mtpcheck._internal.report.text import finding_text, location_of, printable
from mtpcheck._internal.results.model import CheckResult, Run


def render_junit(runs: Sequence[Run]) -> str:
    root = Element("testsuites", name="mtpcheck")
    root.extend(_test_suite(run) for run in runs)
    _set_totals(root)
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _test_suite(run: Run) -> Element:
    name = printable(f"mtpcheck.{run.engine.name}" if run.engine else "mtpcheck")
    suite = Element("testsuite", name=name, time=f"{sum(c.seconds for c in run.checks):.2f}")
    for check in run.checks:
        suite.extend(_test_cases(run, check, name))
    _set_totals(suite)
    return suite


def _test_cases(run: Run, check: CheckResult, suite: str) -> list[Element]:
    def case(name: str, seconds: float) -> Element:
        return Element("testcase", classname=suite, name=printable(name), time=f"{seconds:.2f}")

    errors = [finding for finding in run.errors if finding.check == check.check]
    cases = []
    for finding in errors:
        title = f"{finding.check}/{finding.rule} {location_of(finding)} {finding.subject}".strip()
        cases.append(case(title, check.seconds / len(errors)))
        message = printable(finding.message.partition("\n")[0])
        failure = SubElement(cases[-1], "failure", type=printable(finding.rule), message=message)
        failure.text = finding_text(finding, finding.replay)
    if not errors:
        cases.append(case(check.check, check.seconds))
    if check in run.undecided:
        # Most CI pages show a skip as green, so a skip that the user did not allow is an error.
        tag = "skipped" if check.check in run.allowed_skips else "error"
        SubElement(cases[0], tag, message=printable(f"{check.verdict}: {check.reason}"))
    if warnings := [f for f in run.findings if f.check == check.check and f.severity != "error"]:
        SubElement(cases[0], "system-out").text = "\n\n".join(map(finding_text, warnings))
    return cases


def _set_totals(element: Element) -> None:
    tags = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for attribute, tag in tags.items():
        element.set(attribute, str(len(element.findall(f".//{tag}"))))
