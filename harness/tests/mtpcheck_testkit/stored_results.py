"""Results for the tests of reports and file formats: committed ones, and ones full of markup."""

from dataclasses import fields, is_dataclass, replace
from pathlib import Path

from mtpcheck._internal.results.baseline import as_known
from mtpcheck._internal.results.model import (
    BLOCKED,
    ChangedFile,
    CheckResult,
    EngineInfo,
    Finding,
    Gate,
    Note,
    Run,
    Suspect,
    UnreachedChange,
)
from mtpcheck._internal.results.pictures import Excerpt
from mtpcheck._internal.results.step_trace import StepTrace, TracedRequest, TracedStep

#: The committed sample report, with the results that it was made from.
SAMPLE = Path(__file__).parents[3] / "reports/sample"
#: Files of format version 1, which every later release must still read.
FORMAT_1 = Path(__file__).parents[1] / "stored/1"
#: HTML, the end of an XML CDATA section, a terminal escape, a NUL and a lone surrogate.
MARKUP = '</pre><script src="x">alert(1)</script>]]>\x1b[2J\x00\ud800'
_LABELS_THAT_REPORTS_READ = (BLOCKED, "tokens judged", "out of reach", "not rechecked")


def run_full_of_markup():
    """A run with one error and one check that did not run, whose free text is all `MARKUP`."""
    note = Note(MARKUP, MARKUP, MARKUP, 1)
    finding = Finding(
        "batch", MARKUP, "error", MARKUP, MARKUP, 1, MARKUP, MARKUP, (note,), (MARKUP,), MARKUP
    )
    checks = [CheckResult("batch", "fail", notes=(note,)), CheckResult("init", "not-run", MARKUP)]
    engine = EngineInfo(MARKUP, MARKUP, MARKUP, runner=MARKUP, stand_ins=(MARKUP,))
    return Run(checks, [finding], engine=engine)


def gated_run(red=True):
    """A run with `--since` and a baseline that has one of everything. It is green unless `red`."""
    bug = Finding("decoding", "crash", "error", "old crash\nsecond line", "e/a.py", 3, subject="a")
    unsure = Finding("calls", "missing-argument", "warning", "old doubt", "e/b.py", 5, subject="b")
    findings = [as_known(bug, "it fails at main too"), as_known(unsure, "reported")]
    if red:
        details = {"steps": ("add A", "step"), "notes": (Note("expected", "[5, 6]"),)}
        wrong = Finding("decoding", "wrong-draft", "error", "new bug", subject="drafts", **details)
        findings.append(replace(unsure, message="new doubt", subject="c"))
        findings.append(replace(wrong, replay="replays/decoding-2.json"))
    notes = (
        Note(BLOCKED, "draft_logprobs: a known crash ends 9 of 40 scenarios"),
        Note("tokens judged", "97% (873 of 900); 27 skipped after a near tie"),
        Note("out of reach", "tensor parallelism: it needs two workers"),
    )
    checks = [
        CheckResult("calls", "pass", cases=90),
        CheckResult("decoding", "fail" if red else "pass", cases=40, notes=notes),
        CheckResult("sampling", "not-run", "no sampler"),
    ]
    gap = UnreachedChange(14, 15, "Drafter.propose", "step > 2", 13)
    gate = Gate(
        "main",
        "1a2b3c4d5e6f",
        "known.json",
        fixed=(replace(bug, message="mended bug", subject="d"),),
        not_rechecked=(
            replace(
                bug, message="hidden bug", subject="e", notes=(Note("not rechecked", "masked"),)
            ),
        ),
        patch=(
            ChangedFile("e/a.py", (10, 11, 13), (14, 15), (gap,)),
            ChangedFile("e/stop.cu", unmeasured="a stand-in runs in its place"),
        ),
    )
    engine = EngineInfo("vllm", "root", "0.1", device="cpu", stand_ins=("the GPU", "attention"))
    settings = {"seed": 41, "profile": "quick", "allowed_skips": ("sampling",)}
    return Run(checks, findings, engine=engine, gate=gate, not_selected=("batch",), **settings)


def located_run():
    """A run whose one finding has no line of its own, but a story, four suspects and 12 steps."""

    def suspect(n):
        path, line = f"e/spec/f{n}.py", 10 + n
        source = (f"def f{n}(self):", f"    history[{n}] = []", "    return history")
        excerpt = Excerpt("", path, line - 1, source, line, line)
        return Suspect(path, line, f"Runner.f{n}", f"Reason {n}.", excerpt)

    def step(n):
        a = TracedRequest("A", n, (5, 6), 1, (5, 7), (8, 9), ((n, n + 1, n + 2), (3, -1, -1)), n)
        b = replace(a, request="B", resumed=n == 9)
        return TracedStep(n, (a,), preempted=("B",)) if n == 8 else TracedStep(n, (a, b))

    finding = Finding(
        "decoding", "wrong-token", "error", "B's token 9 differs.", subject="token_ids",
        request="B", story="B was preempted in step 8.", suspects=tuple(map(suspect, range(1, 5))),
        trace=StepTrace(tuple(map(step, range(12))), wrong_step=9),
    )  # fmt: skip
    engine = EngineInfo("e", "root", commit="abc", remote="https://example.org/e", folder="python/")
    return Run([CheckResult("decoding", "fail")], [finding], engine=engine)


def with_markup(value, markup):
    """Append `markup` to every string in a result, except in the fields that are enumerations."""
    if is_dataclass(value):
        if isinstance(value, Note) and value.label in _LABELS_THAT_REPORTS_READ:
            return replace(value, text=value.text + markup)
        enumerations = {"verdict", "severity", "own_severity", "status"}
        names = {field.name for field in fields(value)} - enumerations
        return replace(value, **{name: with_markup(getattr(value, name), markup) for name in names})
    if isinstance(value, list | tuple):
        return type(value)(with_markup(item, markup) for item in value)
    if isinstance(value, dict):
        return {key + markup: with_markup(item, markup) for key, item in value.items()}
    return value + markup if isinstance(value, str) else value
