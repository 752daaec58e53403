"""Finding functions, static variables, coverage, and the cache of what has been parsed."""

import json
import os
import sys

import pytest

from mtpcheck._internal.worker.kernels.cuda.faults import NotInterpretedError
from mtpcheck._internal.worker.kernels.cuda.parser_client import PARSER_VARIABLE
from mtpcheck_testkit.cuda import sources_at

pytestmark = pytest.mark.xdist_group("cuda-program")


def write(root, **files):
    for name, text in files.items():
        path = root / name.replace("__", "/").replace("_dot_", ".")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())


def use_parser(monkeypatch, code):
    settings = json.loads(os.environ[PARSER_VARIABLE]) | {"command": [sys.executable, "-c", code]}
    monkeypatch.setenv(PARSER_VARIABLE, json.dumps(settings))


def test_only_the_statements_that_run_are_hit(sources):
    call = sources.add("""__global__ void kernel() {
        if (threadIdx.x == 1)
          threadIdx.x + min(1,
                            2);
        else if (threadIdx.x == 5)
          return;
      }
      void launch() { kernel<<<1, 2>>>(); }""")
    sources.hits.clear()
    call("launch")
    path = sources.root / sources.program.find("launch").file
    assert list(sources.hits) == [f"{path}:{lines}" for lines in ("8", "2", "3,4", "5")]


def test_files_share_a_static_variable_only_if_they_share_its_function(sources):
    header = """inline int shared() { static int calls; return ++calls; }
        static int own() { static int calls; return ++calls; }"""
    write(sources.root, counters_dot_h=header)
    text = '#include "counters.h"\nint f() { return shared() * 10 + own(); }'
    first, second = sources.add(text), sources.add(text)
    assert [first("f"), first("f"), second("f")] == [11, 22, 31]
    sources.program.restart()
    assert second("f") == 11


def test_a_name_without_one_definition_is_refused(sources):
    call = sources.add("int twice(int) { return 1; } int twice(float) { return 2; }")
    for name in ("twice", "never"):
        with pytest.raises(NotInterpretedError, match=f"0 definitions of {name}"):
            call(name, 1)


def test_a_changed_header_is_parsed_again_and_an_unchanged_tree_is_not(tmp_path):
    """The tree has spaces in its path, and its files are as Windows saves them."""
    root, bom = tmp_path / "my kernels é", "\ufeff"
    main = (
        f"{bom}#include <outer.h>\r\nint f(int n) {{\r\n  for (; n < N;) n++;\r\n  return n;\r\n}}"
    )
    write(root, src__main_dot_cu=main, include__outer_dot_h=f'{bom}#include "inner.h"\r\n')
    write(root, src__outer_dot_h="#error Angle brackets do not look beside the file.")

    def result(value, may_parse):
        write(root, include__inner_dot_h=f"#define N \\\r\n  {value}\r\n")
        with (
            sources_at(root, tmp_path / "cache", ["include"]) as sources,
            pytest.MonkeyPatch.context() as monkeypatch,
        ):
            if not may_parse:
                use_parser(monkeypatch, "pass")
            return sources.call("src/main.cu", "f", 0), list(sources.hits)

    hits = [f"{root}/src/main.cu:{line}" for line in (3, 4)]
    assert result(1, may_parse=True) == (1, hits)
    assert result(2, may_parse=True) == (2, hits)
    assert result(1, may_parse=False) == (1, hits)
    with pytest.raises(NotInterpretedError, match="parser stopped on src/main"):
        result(3, may_parse=False)


def test_a_header_that_a_macro_names_is_refused_as_the_cache_cannot_follow_it(sources):
    write(sources.root, hidden_dot_h="#define N 1")
    call = sources.add('#define HEADER "hidden.h"\n#include HEADER\nint f() { return N; }')
    with pytest.raises(NotInterpretedError, match=r"an #include whose file a macro names"):
        call("f")


def test_the_cache_serves_a_second_checkout_at_another_path(tmp_path):
    """The second run needs functions that the first has named, but has not reached."""
    text = """template <class F> int apply(F f) { return f(); }
        namespace { struct { int x = 4; } unnamed; }
        template <class T> int x_of(T t) { return t.x; }
        int f(int n) { return n ? apply([] { return 3; }) + x_of(unnamed) : sizeof(__FILE__); }"""
    for n, expected in enumerate([len("file1.cu") + 1, 7]):
        with sources_at(tmp_path / f"checkout{n}", tmp_path / "cache") as sources:
            assert sources.add(text)("f", n) == expected
    cached = [path.read_text() for path in (tmp_path / "cache").rglob("*.json")]
    assert len(cached) == 3
    assert not any(str(tmp_path) in text for text in cached)
