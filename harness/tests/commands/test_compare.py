"""How `mtpcheck compare` shares its options between the two engines."""

import pytest

from mtpcheck._internal.commands.compare import assign_pythons


@pytest.mark.parametrize(
    ("engines", "pythons"),
    [
        ("fastdeploy@564c78d78 ./vllm", [None, "py"]),
        ("fastdeploy@564c78d78 reference", ["py", None]),
        ("./before ./after", ["py", "py"]),
    ],
)
def test_a_single_python_goes_to_the_engines_that_need_it_most(engines, pythons):
    assert assign_pythons(engines.split(), ["py"]) == pythons
