"""How `mtpcheck compare` shares its options between the two engines."""

import pytest

from mtpcheck._internal.cli.compare import _pythons
from mtpcheck._internal.cli.main import make_parser

PARSER = make_parser()


@pytest.mark.parametrize(
    ("engines", "pythons"),
    [
        ("fastdeploy@564c78d78 ./vllm", [None, "py"]),
        ("fastdeploy@564c78d78 reference", ["py", None]),
        ("./before ./after", ["py", "py"]),
    ],
)
def test_one_python_of_compare_goes_to_the_engines_that_bring_none(engines, pythons):
    assert _pythons(PARSER.parse_args(["compare", *engines.split(), "--python", "py"])) == pythons
