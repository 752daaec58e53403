import subprocess
import sys
from copy import copy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch

import mtpcheck
from mtpcheck.guard import MetadataGuard, SharedMetadataError


@dataclass
class Common:
    seq_lens: object
    max_seq_len: int = 3
    _cache: object = None


@pytest.fixture(params=[np.arange, torch.arange])
def buffer(request):
    return request.param(6)


def failure(action, **held):
    with pytest.raises(SharedMetadataError) as caught, MetadataGuard(**held):
        action()
    return str(caught.value)


def test_a_write_in_place_gets_through_a_shallow_copy(buffer):
    common = Common(buffer)

    def build():
        common.seq_lens[:] += 4

    message = failure(build, drafter=copy(common), group=common)
    line = build.__code__.co_firstlineno + 1
    assert f"{__file__}:{line}: build() wrote in place into drafter.seq_lens" in message
    assert "also held as group.seq_lens" in message


def test_a_rebound_field_reaches_an_alias_and_not_a_copy(buffer):
    common = Common(buffer)
    with MetadataGuard(drafter=copy(common)):
        common.max_seq_len = 7
    message = failure(lambda: setattr(common, "max_seq_len", 9), drafter=common, group=common)
    assert "replaced drafter.max_seq_len, also held as group.max_seq_len" in message


def test_only_overlapping_storage_counts(buffer):
    with MetadataGuard(first=Common(buffer[:3])):
        buffer[3:] = 0
    assert "first.seq_lens" in failure(lambda: buffer.__setitem__(2, 9), first=Common(buffer[:3]))


def test_a_persistent_buffer_that_is_reused_while_held(buffer, metadata_guard):
    def build(value):
        buffer[:2] = value
        return {"table": buffer[:2]}

    def build_two_groups():
        with metadata_guard() as guard:
            guard.hold(first=build(7))
            build(8)

    with pytest.raises(SharedMetadataError, match=r"build\(\) wrote in place into first.table"):
        build_two_groups()


def test_reading_and_filling_a_cache_are_fine(buffer):
    common, tracer = Common(buffer), sys.gettrace()
    with MetadataGuard(drafter=common):
        common._cache = common.seq_lens + 1
    assert sys.gettrace() is tracer


def test_another_exception_is_not_masked(buffer):
    def fail():
        with MetadataGuard(held=buffer):
            buffer[0] = 5
            raise KeyError

    with pytest.raises(KeyError):
        fail()


@pytest.mark.engine
def test_paddle_tensors(fastdeploy_python):
    script = (
        "import paddle\n"
        "from mtpcheck.guard import MetadataGuard\n"
        "whole = paddle.arange(6)\n"
        "with MetadataGuard(drafter={'lens': whole[:3]}, target={'lens': whole}):\n"
        "    whole[1] = 9\n"
    )
    harness = Path(mtpcheck.__file__).parents[1]
    done = subprocess.run([fastdeploy_python, "-c", script], cwd=harness, capture_output=True)
    assert (
        b":5: <module>() wrote in place into drafter.lens, also held as target.lens" in done.stderr
    )


def test_a_nan_that_stays_is_no_write():
    held = {"lengths": np.arange(3), "scale": float("nan")}
    with MetadataGuard(group=held):
        held["lengths"].sum()
    with pytest.raises(SharedMetadataError, match="scale"), MetadataGuard(group=held):
        held["scale"] = 1.0
