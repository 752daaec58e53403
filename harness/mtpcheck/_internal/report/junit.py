"""Renders runs as JUnit XML.

Each run is a test suite. Each error is a failed test case, and a check without errors is one case.
The properties of a suite say what its verdict rests on.
"""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from mtpcheck._internal.report.basis import basis_of, blocked_of
from mtpcheck._internal.report.patch import patch_tally
from mtpcheck._internal.report.text import (
    finding_line,
    finding_text,
    first_line,
    location_of,
    printable,
)
from mtpcheck._internal.results.baseline import is_known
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
    facts: dict[str, str] = {}
    for fact in basis_of(run):  # Several models may have one label, and readers key by the name.
        facts[fact.label] = "; ".join(filter(None, (facts.get(fact.label), fact.text())))
    if tally := patch_tally(run):
        facts["patch"] = tally
    if facts:
        SubElement(suite, "properties").extend(
            Element("property", name=label, value=printable(text)) for label, text in facts.items()
        )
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
        message = printable(first_line(finding))
        failure = SubElement(cases[-1], "failure", type=printable(finding.rule), message=message)
        failure.text = finding_text(finding, finding.replay)
    if not errors:
        cases.append(case(check.check, check.seconds))
    # Most CI pages show a skip as green. So a skip that the user did not allow is an error, and
    # a failed case is never marked as skipped.
    may_skip = check.check in run.allowed_skips
    if check in run.undecided and not (may_skip and errors):
        message = printable(f"{check.verdict}: {check.reason}")
        SubElement(cases[0], "skipped" if may_skip else "error", message=message)
    others = [f for f in run.findings if f.check == check.check and f.severity != "error"]
    output = [finding_text(finding) for finding in others if not is_known(finding)]
    output += [finding_line(finding) for finding in others if is_known(finding)]
    output += [
        printable(f"blocked: {text}") for name, text in blocked_of(run) if name == check.check
    ]
    if output:
        SubElement(cases[0], "system-out").text = "\n".join(output)
    return cases


def _set_totals(element: Element) -> None:
    tags = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for attribute, tag in tags.items():
        element.set(attribute, str(len(element.findall(f".//{tag}"))))
