"""The LCOV file has the speculative code and the changed lines, by their repository paths."""

from mtpcheck._internal.report.lcov import render_lcov
from mtpcheck._internal.results.model import ChangedFile, EngineInfo, Gate, Run, Unreached

ENGINE = EngineInfo("reference", "/checkout/src", folder="src/")


def test_speculative_and_changed_lines_of_one_file_make_one_record():
    patch = (ChangedFile("pkg/a.py", (1, 5), (9,)), ChangedFile("k.cu", unmeasured="native code"))
    unreached = [Unreached("pkg/a.py", 2, (4,), reached=(5,))]
    lines = render_lcov([Run(engine=ENGINE, unreached=unreached, gate=Gate(patch=patch))]).split()
    assert lines == [
        *("TN:", "SF:src/pkg/a.py", "DA:1,1", "DA:4,0", "DA:5,1", "DA:9,0"),
        *("LF:4", "LH:2", "end_of_record"),
    ]


def test_a_line_counts_if_any_run_reached_it():
    files = Unreached("a.py", 1, (4,)), Unreached("a.py", 1, reached=(4,))
    assert "DA:4,1\n" in render_lcov([Run(unreached=[file]) for file in files])


def test_a_result_without_its_reached_lines_is_not_shown_as_uncovered():
    assert render_lcov([Run(), Run(unreached=[Unreached("a.py", 10, (4,))])]) == ""


def test_a_file_name_cannot_add_records():
    assert render_lcov([Run(unreached=[Unreached("a\nDA:1,1", 1, (4,))])]) == ""
