"""The interpreter of Triton kernels gives NumPy's results, however few lanes it computes."""

import numpy as np
import pytest
import torch

tl = pytest.importorskip("triton.language", reason="not run: triton is not installed")

from mtpcheck._internal.worker.kernels.triton.launch import Kernel  # noqa: E402
from mtpcheck._internal.worker.kernels.triton.programs import running  # noqa: E402

WIDTH = 1024
FEWEST_LANES = 16
TABLE = torch.arange(100, 100 + WIDTH, dtype=torch.int32)


def launch(function, *args, programs=1, **constants):
    """Run a kernel, and return how many lanes of a wide block were computed in the end."""
    Kernel(function).launch(args, constants, (programs,))
    return running.lanes


def store_eight_of_every_64(out, WIDTH: tl.constexpr):
    lanes = tl.arange(0, WIDTH)
    tl.store(out + lanes, 1, mask=(lanes % 64) < 8)


def test_a_periodic_mask_is_applied_to_the_whole_block():
    out = torch.zeros(WIDTH, dtype=torch.int32)
    launch(store_eight_of_every_64, out, WIDTH=WIDTH)
    assert out.tolist() == [int(lane % 64 < 8) for lane in range(WIDTH)]


def gather(out, table, indices, count, WIDTH: tl.constexpr):
    """The second load has no mask, so every lane from `count` on loads `table[0]`."""
    lanes = tl.arange(0, WIDTH)
    index = tl.load(indices + lanes, mask=lanes < count, other=0)
    tl.store(out + lanes, tl.load(table + index), mask=lanes < count)


def reduce_clamped(out, table, last, count, WIDTH: tl.constexpr, SUM: tl.constexpr):
    """Lanes from `last` on load `table[last]`. A `count` of None means that there is no mask."""
    lanes = tl.arange(0, WIDTH)
    pointers = table + tl.minimum(lanes, last)
    values = tl.load(pointers) if count is None else tl.load(pointers, lanes < count, other=-1)
    if SUM:
        tl.store(out, tl.sum(values))
    else:
        tl.store(out, tl.min(values))
        tl.store(out + 1, tl.max(values))


def largest_in_each_programs_prefix(out, table, lasts, WIDTH: tl.constexpr):
    program = tl.program_id(0)
    index = tl.minimum(tl.arange(0, WIDTH), tl.load(lasts + program))
    tl.store(out + program, tl.max(tl.load(table + index)))


def smallest_along_a_v(out, table):
    """The index falls and rises again, and is the same in lanes 16 and 1023."""
    index = tl.abs(2 * tl.arange(0, 1024) - 1039) // 4
    tl.store(out, tl.min(tl.load(table + index)))


def clamped_values(last, count):
    lanes = np.arange(WIDTH)
    values = TABLE.numpy()[np.minimum(lanes, last)]
    return values if count is None else np.where(lanes < count, values, -1)


class TestLoadsOfANarrowedBlock:
    def test_a_gather_whose_unused_lanes_load_one_place_gives_the_used_lanes(self):
        indices, out = torch.tensor([7, 900, 3]), torch.zeros(3, dtype=torch.int32)
        launch(gather, out, TABLE, indices, 3, WIDTH=WIDTH)
        assert out.tolist() == TABLE[indices].tolist()

    @pytest.mark.parametrize(
        ("last", "count", "widens"),
        [
            pytest.param(5, None, True, id="one place, no mask"),
            pytest.param(5, WIDTH, True, id="one place, all enabled"),
            pytest.param(WIDTH, 9, False, id="different places, none enabled"),
            pytest.param(WIDTH, None, True, id="different places, no mask"),
            pytest.param(WIDTH, WIDTH, True, id="different places, all enabled"),
            pytest.param(5, 300, True, id="one place, some enabled"),
        ],
    )
    def test_the_block_widens_only_if_a_left_out_lane_loads(self, last, count, widens):
        out, expected = torch.zeros(2, dtype=torch.int32), clamped_values(last, count)
        lanes = launch(reduce_clamped, out, TABLE, last, count, WIDTH=WIDTH, SUM=False)
        assert out.tolist() == [expected.min(), expected.max()]
        assert (lanes > FEWEST_LANES) == widens

    def test_a_sum_counts_every_lane_that_loads_the_same_place(self):
        out = torch.zeros(1, dtype=torch.int32)
        launch(reduce_clamped, out, TABLE, 5, None, WIDTH=WIDTH, SUM=True)
        assert out.item() == clamped_values(5, None).sum()

    @pytest.mark.parametrize("lasts", [[2, 9, 4], [2, 700, 4]])
    def test_each_program_has_its_own_left_out_lanes(self, lasts):
        out = torch.zeros(3, dtype=torch.int32)
        arguments = (out, TABLE, torch.tensor(lasts))
        launch(largest_in_each_programs_prefix, *arguments, programs=3, WIDTH=WIDTH)
        assert out.tolist() == TABLE[lasts].tolist()

    def test_an_index_that_differs_only_between_the_lanes_of_the_tail_widens(self):
        out = torch.zeros(1, dtype=torch.int32)
        launch(smallest_along_a_v, out, TABLE)
        assert out.item() == TABLE[0]


def add_constant(out, values, NUMBER: tl.constexpr, REFLECTED: tl.constexpr):
    lanes = tl.arange(0, 4)
    block = tl.load(values + lanes)
    tl.store(out + lanes, NUMBER + block if REFLECTED else block + NUMBER)


def add_argument(out, values, number):
    lanes = tl.arange(0, 4)
    tl.store(out + lanes, tl.load(values + lanes) + number)


class TestIntegersBesideABlock:
    @pytest.mark.parametrize("reflected", [False, True])
    @pytest.mark.parametrize("number", [3, -3, 127, 300, 2**31, -(2**31) - 1, 2**40 + 5])
    @pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64"])
    def test_a_constant_takes_the_blocks_type_and_wraps(self, dtype, number, reflected):
        """Only `block + number` has a fast path, so the reflected form takes the general one."""
        values, out = np.array([0, 1, 100, 127], dtype), torch.zeros(4, dtype=torch.int64)
        launch(add_constant, out, torch.from_numpy(values), NUMBER=number, REFLECTED=reflected)
        assert out.tolist() == (values + np.array(number).astype(dtype)).tolist()

    @pytest.mark.parametrize("number", [300, 2**40 + 5])
    def test_an_argument_promotes_a_block_of_a_smaller_type(self, number):
        values, out = torch.tensor([0, 1, 100, 127]).to(torch.int8), torch.zeros(4).long()
        launch(add_argument, out, values, number)
        assert out.tolist() == [value + number for value in values.tolist()]

    def test_a_constant_beside_floats_does_not_make_them_integers(self):
        values, out = torch.tensor([0.5, 1.5, -2.25, 0.0]), torch.zeros(4)
        launch(add_constant, out, values, NUMBER=3, REFLECTED=False)
        assert out.tolist() == (values + 3).tolist()


def record_loop(out, start, end, step, CONSTANTS: tl.constexpr):
    """Store each value of a loop, whose bounds are constants if given, or else arguments."""
    for value in range(*CONSTANTS) if CONSTANTS else range(start, end, step):
        tl.store(out, value)
        out += 1


def double_the_counter(out, START: tl.constexpr):
    for value in range(START, START + 1):
        tl.store(out, value * 2)


class TestLoops:
    @pytest.mark.parametrize("are_constants", [True, False])
    @pytest.mark.parametrize(
        "bounds",
        [
            (0, 5, 1),
            (2, 11, 4),
            (3, 3, 1),
            (5, 2, 1),
            (-3, 2, 2),
            (5, 0, -2),
            (2**31 - 3, 2**31 - 1, 1),
            (2**31 - 2, 2**31 + 2, 1),
            (2**40, 2**40 + 3, 1),
        ],
        ids=str,
    )
    def test_a_loop_counts_as_pythons_range_does(self, bounds, are_constants):
        out, expected = torch.full((8,), -99), list(range(*bounds))
        launch(record_loop, out, *bounds, CONSTANTS=bounds if are_constants else None)
        assert out.tolist() == expected + [-99] * (8 - len(expected))

    def test_the_counter_is_an_int32_that_overflows(self):
        out = torch.zeros(1, dtype=torch.int64)
        launch(double_the_counter, out, START=2**30)
        assert out.item() == -(2**31)
