"""Which findings a baseline and `--since` take for old ones, after the code has changed."""

import json
import shutil

import pytest

from mtpcheck._internal.commands.source_gate import against_earlier
from mtpcheck._internal.commands.source_pictures import scan_with_pictures
from mtpcheck._internal.results.model import SOURCE_CHECKS

BASELINE = ("--baseline", "known.json")
CORE, USER, STATE = "pkg/core.py", "pkg/user.py", "pkg/state.py"
TREE = """
    --- pkg/__init__.py
    --- pkg/core.py
    class Model:
        def step(self, batch, flag): ...
        def score(self, batch, flag): ...
    class Drafter:
        def step(self, batch, flag): ...
    --- pkg/user.py
    from pkg.core import Drafter, Model
    class Runner:
        def __init__(self):
            self.model, self.drafter = Model(), Drafter()
        def run(self, batch, spare):
            self.model.step(batch)
            self.model.step(spare, 1)
            self.model.score(batch, 2)
            self.drafter.step(batch, 3)
        def warm(self, batch):
            self.model.step(batch, 4)
    --- pkg/state.py
    from typing import NamedTuple
    class Output(NamedTuple):
        ids: list
        ranks: list
    def recover(output: Output):
        output.ids = []
    class Meta:
        lens: list
        slots: list
    def build(meta):
        meta.lens = [0]
    def prepare(meta):
        kept = meta
        build(meta)
        return kept.lens, kept.slots
    class Base:
        def __init__(self):
            self.cache = None
    class Layer(Base):
        def __init__(self):
            self.cache = {1: 2}
            super().__init__()
    class Head(Base):
        def __init__(self):
            super().__init__()  # first
            self.cache = {3: 4}
"""
BUG, MENDED = "self.model.step(batch)", "self.model.step(batch, 0)"
MEND = (USER, BUG, MENDED)
WARM = "    def warm"

# Each edit is (file, old, new). With no file, it is made in all. With no `old`, the file is moved.
HARMLESS = {
    "extract a method": [
        (USER, BUG, "self.first(batch)"),
        (USER, WARM, f"    def first(self, rows):\n        self.model.step(rows)\n{WARM}"),
    ],
    "extract a function into another file": [
        (USER, BUG, "first(self.model, batch)"),
        (USER, "Drafter, Model\n", "Drafter, Model, first\n"),
        (CORE, "class Drafter", "def first(model: Model, b):\n    model.step(b)\nclass Drafter"),
    ],
    "extract a write": [
        (STATE, "def build(meta):\n", "def build(meta):\n    clear(meta)\ndef clear(meta):\n")
    ],
    "rename functions": [(None, "def run", "def go"), (None, "build", "make")],
    "rename classes": [
        (None, name, f"New{name}") for name in ("Runner", "Model", "Output", "Layer", "Base")
    ],
    "rename a local": [(USER, "batch", "rows"), (STATE, "meta", "common")],
    "rename the missing parameter": [(None, "flag", "greedy")],
    "rename the callee": [(None, "step", "advance")],
    "rename fields": [(None, "lens", "sizes"), (None, "ids", "tokens"), (None, "cache", "kv")],
    "move the callers": [(USER, None, "pkg/a/b/c/d/runner.py"), (STATE, None, "pkg/other.py")],
    "move the callee": [(CORE, None, "pkg/models.py"), (USER, "pkg.core", "pkg.models")],
    "move a function to another file": [
        (STATE, "def recover(output: Output):\n    output.ids = []\n", ""),
        (CORE, "class Model", "from pkg.state import Output\nclass Model"),
        (CORE, "class Drafter", "def recover(output: Output):\n    output.ids = []\nclass Drafter"),
    ],
    "reformat": [(USER, "step(batch)", "step(\n            batch,  # all of it\n        )")],
    "swap two calls": [
        (USER, f"{BUG}\n        self.model.step(spare, 1)", f"self.model.step(spare, 1); {BUG}"),
        (USER, "; ", "\n        "),
    ],
    "all at once": [
        (None, "step", "advance"),
        (None, "flag", "greedy"),
        (None, "Runner", "Worker"),
        (USER, "batch", "rows"),
        (USER, None, "pkg/worker.py"),
    ],
}
# The last edit of each makes the one new error.
HARMFUL = {
    "a second copy": [(USER, "step(spare, 1)", "step(spare)")],
    "a second copy in another function": [(USER, "step(batch, 4)", "step(batch)")],
    "the same mistake in another call": [MEND, (USER, "step(spare, 1)", "step(spare)")],
    "the same mistake in another function": [MEND, (USER, "step(batch, 4)", "step(batch)")],
    "the same mistake in a moved file": [
        MEND,
        (USER, None, "pkg/moved.py"),
        ("pkg/moved.py", "step(batch, 4)", "step(batch)"),
    ],
    "another method": [(USER, BUG, "pass"), (USER, "score(batch, 2)", "score(batch)")],
    "another class": [(USER, BUG, "self.drafter.step(batch)")],
    "another argument": [(USER, BUG, "self.model.step(flag=batch)")],
    "one more argument": [(USER, BUG, "self.model.step()")],
    "another frozen field": [(STATE, "output.ids", "output.ranks")],
    "another shared field": [(STATE, "meta.lens = ", "meta.slots = ")],
    "another constructor": [
        (STATE, "self.cache = {1: 2}", "pass"),
        (STATE, "super().__init__()  # first", "pass"),
        (STATE, "{3: 4}", "{3: 4}\n        super().__init__()"),
    ],
}


def change(project, edits):
    for name, old, new in edits:
        if old is None:
            (project.root / new).parent.mkdir(parents=True, exist_ok=True)
            (project.root / name).rename(project.root / new)
            continue
        holding = [file for file in project.root.glob("pkg/*.py") if old in file.read_text()]
        assert holding
        for file in [name] if name else holding:
            project.edit(file, old, new)


@pytest.fixture
def result(command):
    return lambda *arguments: json.loads(command(*arguments, "--format", "json")[1])


@pytest.fixture(params=["baseline", "since", "exported"])
def gate(request, project, command, result, tmp_path):
    """Records the tree's four errors. Gives a function that counts new errors and fixed ones."""
    project.write(TREE)
    assert [finding.severity for finding in project.scan().findings] == ["error"] * 4
    packages = project.root / "pkg", tmp_path / "earlier" / "pkg"
    if request.param == "baseline":
        command(".", *BASELINE, "--update-baseline")
    elif request.param == "since":
        project.commit()
    else:
        shutil.copytree(*packages)

    def counts():
        if request.param == "exported":
            runs = [scan_with_pictures(p, p.parent, SOURCE_CHECKS, print) for p in packages]
            findings, fixed, _ = against_earlier(*runs, "it is old", *packages)
            return sum(finding.severity == "error" for finding in findings), len(fixed)
        run = result(".", *(BASELINE if request.param == "baseline" else ("--since", "HEAD")))
        return sum(f["severity"] == "error" for f in run["findings"]), len(run["gate"]["fixed"])

    return counts


@pytest.mark.parametrize("name", HARMLESS)
def test_moving_or_renaming_code_changes_nothing(project, gate, name):
    change(project, HARMLESS[name])
    assert len(project.scan().errors) == 4
    assert gate() == (0, 0)


@pytest.mark.parametrize("name", HARMFUL)
def test_an_old_finding_does_not_excuse_another_bug(project, gate, name):
    change(project, HARMFUL[name])
    assert gate() == (1, 0 if "second copy" in name else 1)


def test_a_finding_in_a_file_that_cannot_be_parsed_is_not_fixed(project, gate):
    project.edit(USER, "class Runner:", "class Runner")
    assert gate() == (0, 0)


def test_a_finding_in_a_deleted_file_is_fixed(project, gate):
    (project.root / USER).unlink()
    assert gate() == (0, 1)


def test_a_baseline_and_since_together_do_not_excuse_two_copies(buggy_project, command):
    command(".", *BASELINE, "--update-baseline")
    as_released(buggy_project)
    buggy_project.commit()
    buggy_project.edit(USER, "step(batch, True)", "step(None)")
    assert command(".", *BASELINE, "--since", "HEAD")[0] == 1


def entries(project):
    return json.loads((project.root / "known.json").read_text())["known"]


def as_released(project):
    """Leave in the baseline only the keys that the first release wrote."""
    keys = ("check", "rule", "subject", "path", "reason")
    known = [{key: entry[key] for key in keys} for entry in entries(project)]
    (project.root / "known.json").write_text(json.dumps({"schema": 1, "known": known}))


ROOTS = (".", "src", "src/pkg", "src/pkg/sub", "src/pkg/sub/user.py")


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize("written_from", ROOTS)
def test_a_baseline_matches_from_every_root(src_project, command, result, written_from, released):
    src_project.edit("src/pkg/core.py", "step()", "")
    command(written_from, *BASELINE, "--update-baseline")
    if released:
        as_released(src_project)
    for root in ROOTS:
        assert [finding["known"] for finding in result(root, *BASELINE)["findings"]] == [True]


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize("mended", [False, True])
@pytest.mark.parametrize("files", [("utils.py", "pkg/utils.py"), ("pkg/utils.py", "utils.py")])
def test_an_entry_does_not_excuse_another_file_of_its_name(
    project, command, reported_errors, files, mended, released
):
    (listed, other), bug = files, "def step(a): ...\nstep()\n"
    project.write(f"--- pkg/__init__.py\n--- {listed}\n{bug}")
    command(".", *BASELINE, "--update-baseline")
    if released:
        as_released(project)
    project.write(f"--- {other}\n{bug}")
    if mended:
        project.edit(listed, "step()", "step(1)")
    assert reported_errors(".", *BASELINE) == reported_errors(other, *BASELINE) == [(other, 2)]
    if other == "pkg/utils.py" and not released:
        assert reported_errors("pkg", *BASELINE) == [("utils.py", 2)]


def test_a_released_entry_follows_a_call_into_a_helper(project, command):
    project.write("def step(a): ...\ndef run():\n    step()\n")
    command(".", *BASELINE, "--update-baseline")
    as_released(project)
    project.edit("main.py", "def run():", "def run():\n    helper()\ndef helper():")
    assert command(".", *BASELINE)[0] == 0


def test_a_known_warning_that_has_become_an_error_is_not_excused(buggy_project, command):
    command(".", *BASELINE, "--update-baseline")
    buggy_project.edit("known.json", '"severity": "error"', '"severity": "warning"')
    status, output, _ = command(".", *BASELINE)
    assert status == 1
    assert "known as a warning" in output
    assert "no longer occurs" not in output


@pytest.mark.parametrize("scanned", [".", "tools", CORE])
def test_an_update_keeps_the_entries_of_files_that_were_not_read(
    buggy_project, command, result, scanned
):
    buggy_project.write("--- tools/clean.py\n")
    command(".", *BASELINE, "--update-baseline")
    before = entries(buggy_project)
    buggy_project.edit(USER, "def run(batch):", "def run(batch)")
    gate = result(scanned, *BASELINE, "--update-baseline")["gate"]
    assert entries(buggy_project) == before
    assert (gate["baseline"], len(gate["fixed"]), len(gate["not_rechecked"])) == (BASELINE[1], 0, 1)


def test_an_update_keeps_the_reason_of_a_moved_finding(buggy_project, command):
    command(".", *BASELINE, "--update-baseline")
    buggy_project.edit("known.json", '"reason": null', '"reason": "waits for a GPU"')
    change(buggy_project, [(USER, None, "pkg/moved.py")])
    command(".", *BASELINE, "--update-baseline")
    (entry,) = entries(buggy_project)
    assert (entry["path"], entry["reason"]) == ("pkg/moved.py", "waits for a GPU")


@pytest.mark.parametrize(("key", "value"), [("path", CORE), ("subject", "run: step(size)")])
def test_an_entry_that_was_edited_by_hand_means_what_it_says(buggy_project, command, key, value):
    command(".", *BASELINE, "--update-baseline")
    (entry,) = entries(buggy_project)
    buggy_project.edit("known.json", f'"{key}": "{entry[key]}"', f'"{key}": "{value}"')
    assert command(".", *BASELINE)[0] == 1


@pytest.mark.parametrize(("old", "new", "status"), [("rows", "ids", 0), ("rows=", "ids=", 1)])
def test_an_unknown_keyword_is_only_renamed_with_its_variable(project, command, old, new, status):
    project.write("def step(): ...\ndef run(rows):\n    step(rows=rows)\n")
    project.commit()
    project.edit("main.py", old, new)
    assert command(".", "--since", "HEAD")[0] == status


def test_since_does_not_take_a_call_that_was_there_for_a_moved_one(project, command):
    project.write("def step(a): ...\ndef old():\n    step()\ndef other():\n    step(1)\n")
    project.commit()
    project.write("def step(a): ...\ndef other():\n    step()\n")
    assert command(".", "--since", "HEAD")[0] == 1
