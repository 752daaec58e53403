"""Which changed lines of a CUDA file count, which of them ran, and what guards the others."""

import json
import textwrap

import pytest

from mtpcheck._internal.commands.unreached import unreached_kernel_lines
from mtpcheck._internal.install import kernel_lines
from mtpcheck._internal.install.cuda_parser.command import parser_environment
from mtpcheck._internal.install.engines import Engine
from mtpcheck._internal.report.lcov import render_lcov
from mtpcheck._internal.results.model import Gate, Run
from mtpcheck._internal.results.replay import EngineChoice
from mtpcheck._internal.search.patch.changes import read_patch
from mtpcheck._internal.search.patch.coverage import patch_coverage
from mtpcheck._internal.worker.engines.spec import EngineSpec
from mtpcheck._internal.worker.kernels.cuda.includes import SourceTree
from mtpcheck._internal.worker.kernels.cuda.parser_client import PARSER_VARIABLE
from mtpcheck._internal.worker.kernels.cuda.program import Program
from mtpcheck._internal.worker.line_coverage import lines_of

FOLDERS = ("ops/gpu",)
FILE = "ops/gpu/step.cu"
LAUNCHER = "void Step(int n) { step<int><<<1, 2>>>(n); }\n"


def kernel(body):
    """The body starts at line 2."""
    head = "template <typename T> __global__ void step(T n) {"
    return f"{head}\n{textwrap.indent(body, '  ')}\n}}\n{LAUNCHER}"


@pytest.fixture
def patch_of(tmp_path, monkeypatch):
    settings = json.loads(parser_environment()[PARSER_VARIABLE]) | {"cache": str(tmp_path / "c")}
    monkeypatch.setenv(PARSER_VARIABLE, json.dumps(settings))
    monkeypatch.setattr(kernel_lines, "_cache_folder", lambda: tmp_path / "c")

    def patch_of(before, after):
        for side, files in (("before", before), ("after", after)):
            for name, text in files.items():
                (tmp_path / side / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / side / name).write_text(text)
        return read_patch(tmp_path / "before", tmp_path / "after", "pkg", ("ops",), FOLDERS)

    return patch_of


def run_step(patch):
    """Interpret `Step(2)`, and give the lines that ran."""
    program = Program(SourceTree(patch.root, FOLDERS), pytest.fail)
    program.call(program.find("Step", FILE), [2])
    program.parser.close()
    return {name: set(lines) for name, lines in lines_of(program.hits).items()}


OLD = kernel("int a = n;\nif (n > 1) {\n  a += 1;\n  a *= 2;\n}\na -= 3;")


@pytest.mark.parametrize(
    ("old", "new", "lines"),
    [
        ("a += 1;", "a +=\n 1; // a remark\n#pragma unroll\n/* a = 0; */", set()),
        ("a += 1;", "a += 2;", {4}),
        ("a += 1;", "a += (n\n * 2\n);", {4, 5}),
        ("    a *= 2;\n", "", {4}),
        ("    a *= 2;\n  }", "  }\n    a *= 2;", {6}),
        ("T n", "const T n", {1}),
        (LAUNCHER, "", set()),
    ],
)
def test_only_changed_statements_count(patch_of, old, new, lines):
    assert old in OLD
    patch = patch_of({FILE: OLD}, {FILE: OLD.replace(old, new)})
    assert patch.kernel_lines.get(FILE, set()) == lines


def test_a_moved_file_has_only_the_lines_that_also_changed(patch_of):
    patch = patch_of({"ops/gpu/old.cu": OLD}, {FILE: OLD.replace("a -= 3", "a -= 4")})
    assert patch.kernel_lines == {FILE: {7}}


@pytest.mark.parametrize(
    ("body", "guard", "guard_line"),
    [
        ("if (n == 7) {\n  if (n > 1)\n    n = 99;\n}", "n == 7", 2),
        ("if (n > 1) {\n  if (n == 7 &&\n      n)\n    n = 99;\n}", "n == 7 && n", 3),
        ("if (n < 5) {\n  n = 0;\n} else { // 99\n  n = 1;\n}", "!(n < 5)", 2),
        ("if (n < 5) return;\nn = 0;\nn = 99;", "!(n < 5)", 2),
        ("for (; n > 2; --n) {\n  n = 99;\n}", "the loop for (; n > 2; --n) never ran", 2),
        ("switch (n) {\ncase 2: break;\ncase 3:\ncase 4:\n  n = 99;\n}", "n matches 3 or 4", 2),
        ("while (n) {\n  return;\n}\nn = 99;", "the statement at line 2 always left the block", 2),
        ("n = 0;\n#ifdef DEBUG\nn = 99;\n#endif\nn = 1;", "the preprocessor leaves out", None),
        ("auto f = [&] {\n  n = 99;\n};", "inside a lambda", None),
    ],
)
def test_a_gap_names_the_outermost_condition_that_never_held(patch_of, body, guard, guard_line):
    source = kernel(body)
    patch = patch_of({}, {FILE: source})
    [file] = patch_coverage(patch, run_step(patch))
    line = 1 + source[: source.index("99")].count("\n")
    [gap] = [gap for gap in file.gaps if gap.first <= line <= gap.last]
    assert guard in gap.guard
    assert (gap.function, gap.guard_line) == ("step", guard_line)
    assert {1, 2} <= set(file.reached)


def test_code_that_did_not_run_is_never_covered(patch_of):
    header = "template <int N> int unused(int n) {\n  return n + N;\n}\n"
    header += "inline int used(int n) {\n  if (n)\n    return 1;\n  return 0;\n}\n"
    after = {
        FILE: '#include "shared.h"\nvoid Step(int n) { used(n); }\n',
        "ops/gpu/shared.h": header,
        "ops/gpu/attention.cu": "void Attend(cutlass::Tile t) {\n  t.run();\n}\n",
        "ops/gpu/sizes.h": "#define SIZE 4\n",
        "ops/xpu/step.cc": LAUNCHER,
    }
    patch = patch_of({FILE: after[FILE]}, after)
    reached = run_step(patch)
    attention, shared, sizes, other = files = patch_coverage(patch, reached)
    assert (attention.reached, attention.unreached) == ((), (1, 2))
    assert "stand-ins" in attention.gaps[0].guard
    assert (shared.reached, shared.unreached) == ((4, 5, 6), (1, 2, 7))
    assert [gap.guard for gap in shared.gaps] == ["the function was never called", "!(n)"]
    assert "outside its functions" in sizes.unmeasured
    assert "not interpreted" in other.unmeasured

    spec = EngineSpec(name="e", title="E", package="pkg", backend="", kernel_folders=FOLDERS)
    engine = Engine(spec, patch.root / "pkg", "python", EngineChoice())
    unreached = unreached_kernel_lines(reached, engine)
    assert [(f.path, f.total, f.lines) for f in unreached] == [
        ("ops/gpu/shared.h", 3, (7,)),
        (FILE, 1, ()),
    ]
    lcov = render_lcov([Run(unreached=unreached, gate=Gate(patch=files))])
    assert "SF:ops/gpu/shared.h\nDA:1,0\nDA:2,0\nDA:4,1\nDA:5,1\nDA:6,1\nDA:7,0\n" in lcov


def test_a_crash_of_the_parser_costs_only_that_file(patch_of, monkeypatch):
    patch = patch_of({}, {f"ops/gpu/{name}.cu": OLD for name in "abc"})
    crash_on_b = (
        "import os, sys; sys.path[:] = sys.argv[1:]\n"
        "from mtpcheck._internal.install.cuda_parser import lines\n"
        "unit = lines._ListedUnit\n"
        "lines._ListedUnit = lambda *a: os.kill(os.getpid(), 9) if 'b.cu' in a[2] else unit(*a)\n"
        "lines.serve(sys.stdin, sys.stdout)"
    )
    monkeypatch.setattr(kernel_lines, "_START", crash_on_b)
    files = patch_coverage(patch, {str(patch.root / path): {2} for path in patch.kernel_lines})
    assert [file.unmeasured for file in files] == [None, "the C++ parser stopped on it", None]
