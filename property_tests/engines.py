"""The engines that the properties run on, and how long each property searches."""

import pytest
from hypothesis import Phase, settings

#: The release of each engine, if the tests are neither in a checkout of it nor told of one.
RELEASES = {"reference": "reference", "vllm": "vllm@0.29.0", "fastdeploy": "fastdeploy@564c78d78"}
MARKS = {
    "reference": pytest.mark.xdist_group("properties"),
    "vllm": pytest.mark.engine,
    "fastdeploy": pytest.mark.engine,
}


def examples(count):
    """Settings for an engine that may take a second for each example.

    Hypothesis would need hundreds of tries to shrink a failure, so that is left out. The failure
    names a replay file, and `mtpcheck run ENGINE --scenario FILE` shrinks it in a few dozen.
    """
    return settings(
        max_examples=count,
        phases=[Phase.generate],
        report_multiple_bugs=False,
        deadline=None,
        database=None,
    )
