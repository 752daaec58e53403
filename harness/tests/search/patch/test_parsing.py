"""An engine's code is parsed quietly, and other warnings are left alone."""

import warnings

from mtpcheck._internal.commands.unreached import unreached_lines
from mtpcheck._internal.search.patch.functions import read_functions


def test_only_the_warnings_about_an_engines_code_are_ignored(tmp_path):
    file = tmp_path / "old.py"
    file.write_text("def f(x):\n    return x is 1 or '\\d'\n")
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert [function.name for function in read_functions(file)[1]] == ["f"]
        assert [one.lines for one in unreached_lines({str(file): set()}, tmp_path)] == [(2,)]
        warnings.warn("another warning", SyntaxWarning, stacklevel=1)
    assert [str(warning.message) for warning in caught] == ["another warning"]
