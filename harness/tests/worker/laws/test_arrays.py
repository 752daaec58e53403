"""Arrays are compared bit for bit, whatever their size and layout."""

import numpy as np
import pytest
import torch

from mtpcheck._internal.worker.laws.arrays import bitwise_equal, to_numpy
from mtpcheck._internal.worker.laws.metadata.write_tracer import changed_fields, snapshot

each_size = pytest.mark.parametrize("size", [3, 2**16, 2**16 + 1])


@each_size
def test_nan_equals_itself(size):
    assert bitwise_equal(np.full(size, np.nan, "float32"), np.full(size, np.nan, "float32"))


@each_size
def test_one_bit_in_the_last_element_is_a_difference(size):
    zeros, other = np.zeros((2, size), "float32")
    other[-1] = -0.0
    assert not bitwise_equal(zeros, other)


@each_size
def test_a_strided_view_equals_its_copy(size):
    view = np.arange(2 * size, dtype="int32")[::2]
    assert bitwise_equal(view, view.copy())


def test_a_copy_does_not_follow_its_tensor():
    tensor = torch.zeros(2)
    copy = to_numpy(tensor)
    tensor += 1
    assert copy.tolist() == [0, 0]


@each_size
def test_a_write_is_seen_after_a_snapshot_that_shared_its_copy(size):
    holder = {"buffer": torch.zeros(size)}
    unchanged = snapshot(holder, snapshot(holder))
    holder["buffer"][-1] = 1
    assert changed_fields(unchanged, snapshot(holder, unchanged)) == ["buffer"]
