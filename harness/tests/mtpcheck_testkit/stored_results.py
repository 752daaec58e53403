"""Results for the tests of reports and file formats: committed ones, and ones full of markup."""

from dataclasses import fields, is_dataclass, replace
from pathlib import Path

from mtpcheck._internal.results.model import CheckResult, EngineInfo, Finding, Note, Run

#: The committed sample report, with the results that it was made from.
SAMPLE = Path(__file__).parents[3] / "reports/sample"
#: Files of format version 1, which every later release must still read.
FORMAT_1 = Path(__file__).parents[1] / "stored/1"
#: HTML, the end of an XML CDATA section, a terminal escape, a NUL and a lone surrogate.
MARKUP = '</pre><script src="x">alert(1)</script>]]>\x1b[2J\x00\ud800'


def run_full_of_markup():
    """A run with one error and one check that did not run, whose free text is all `MARKUP`."""
    note = Note(MARKUP, MARKUP, MARKUP, 1)
    finding = Finding(
        "batch", MARKUP, "error", MARKUP, MARKUP, 1, MARKUP, MARKUP, (note,), (MARKUP,), MARKUP
    )
    checks = [CheckResult("batch", "fail", notes=(note,)), CheckResult("init", "not-run", MARKUP)]
    engine = EngineInfo(MARKUP, MARKUP, MARKUP, runner=MARKUP, stand_ins=(MARKUP,))
    return Run(checks, [finding], engine=engine)


def with_markup(value, markup):
    """Append `markup` to every string in a result, except in the fields that are enumerations."""
    if is_dataclass(value):
        names = {field.name for field in fields(value)} - {"verdict", "severity", "status"}
        return replace(value, **{name: with_markup(getattr(value, name), markup) for name in names})
    if isinstance(value, list | tuple):
        return type(value)(with_markup(item, markup) for item in value)
    if isinstance(value, dict):
        return {key + markup: with_markup(item, markup) for key, item in value.items()}
    return value + markup if isinstance(value, str) else value
