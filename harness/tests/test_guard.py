"""`MetadataGuard`, as an engine's own tests use it."""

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


def error_message(action, **held):
    """Runs an action under a guard, which must fail, and returns the guard's message."""
    with pytest.raises(SharedMetadataError) as caught, MetadataGuard(**held):
        action()
    return str(caught.value)


def test_an_in_place_write_is_reported_for_a_shallow_copy_too(buffer):
    common = Common(buffer)

    def build():
        common.seq_lens[:] += 4

    message = error_message(build, drafter=copy(common), group=common)
    line = build.__code__.co_firstlineno + 1
    assert f"{__file__}:{line}: build() wrote in place into drafter.seq_lens" in message
    assert "also held as group.seq_lens" in message


def test_rebinding_a_field_does_not_affect_a_shallow_copy(buffer):
    common = Common(buffer)
    with MetadataGuard(drafter=copy(common)):
        common.max_seq_len = 7


def test_rebinding_a_field_is_reported_for_every_alias(buffer):
    common = Common(buffer)
    message = error_message(lambda: setattr(common, "max_seq_len", 9), drafter=common, group=common)
    assert "replaced drafter.max_seq_len, also held as group.max_seq_len" in message


def test_a_write_outside_the_held_view_is_allowed(buffer):
    with MetadataGuard(first=Common(buffer[:3])):
        buffer[3:] = 0


def test_a_write_inside_the_held_view_is_reported(buffer):
    assert "first.seq_lens" in error_message(
        lambda: buffer.__setitem__(2, 9), first=Common(buffer[:3])
    )


def test_reusing_a_persistent_buffer_while_it_is_held_is_reported(buffer, metadata_guard):
    def build(value):
        buffer[:2] = value
        return {"table": buffer[:2]}

    def build_two_groups():
        with metadata_guard() as guard:
            guard.hold(first=build(7))
            build(8)

    with pytest.raises(SharedMetadataError, match=r"build\(\) wrote in place into first.table"):
        build_two_groups()


def test_reading_a_field_and_filling_a_private_cache_are_allowed(buffer):
    common = Common(buffer)
    with MetadataGuard(drafter=common):
        common._cache = common.seq_lens + 1


def test_the_previous_trace_function_is_restored(buffer):
    tracer = sys.gettrace()
    with MetadataGuard(drafter=Common(buffer)):
        buffer.sum()
    assert sys.gettrace() is tracer


def test_another_exception_is_not_masked(buffer):
    def fail():
        with MetadataGuard(held=buffer):
            buffer[0] = 5
            raise KeyError

    with pytest.raises(KeyError):
        fail()


@pytest.mark.engine
def test_a_write_into_a_paddle_tensor_is_reported(fastdeploy_python):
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


def test_an_unchanged_nan_is_not_a_write():
    held = {"lengths": np.arange(3), "scale": float("nan")}
    with MetadataGuard(group=held):
        held["lengths"].sum()


def test_replacing_a_nan_is_reported():
    held = {"lengths": np.arange(3), "scale": float("nan")}
    with pytest.raises(SharedMetadataError, match="scale"), MetadataGuard(group=held):
        held["scale"] = 1.0


@pytest.mark.parametrize(
    ("value", "write"),
    [
        ([[1, 2], [3]], lambda tables: tables[1].append(4)),
        (([1], [2]), lambda tables: tables[0].clear()),
        ({1, 2}, lambda tables: tables.add(3)),
    ],
)
def test_a_write_into_a_nested_list_or_a_set_is_reported(value, write):
    message = error_message(lambda: write(value), group={"tables": value})
    assert "wrote in place into group.tables" in message
