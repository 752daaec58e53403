"""The interpreter of Triton kernels gives NumPy's results, however few lanes it computes."""

import runpy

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
            pytest.param(5, None, True, id="clamped, no mask"),
            pytest.param(5, WIDTH, True, id="clamped, all enabled"),
            pytest.param(WIDTH, 9, False, id="different places, none enabled"),
            pytest.param(WIDTH, None, True, id="different places, no mask"),
            pytest.param(WIDTH, WIDTH, True, id="different places, all enabled"),
            pytest.param(5, 300, True, id="clamped, some enabled"),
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


#: Values of the lane numbers `r` that the first and the last left-out lane do not reveal.
BETWEEN_THE_ENDS = [
    "tl.sum(tl.abs(r - 200) < 3)",
    "tl.min(tl.abs(2 * r - 1039) // 4)",
    "tl.sum((r - 16) * (r - 1023) < 0)",
    "tl.sum(r == 500)",
    "tl.sum(tl.maximum(r, 1039 - r) < 600)",
    "tl.sum(r * 5_000_000 < 0)",
    "tl.sum(r + (2**31 - 500) == -(2**31))",
    "tl.sum((r + (2**31 - 500)).to(tl.int64) == -(2**31))",
    "tl.sum(r.to(tl.int8) == 15)",
    "tl.sum(r.to(tl.uint8) < 16)",
    "tl.sum((r << 23) < 0)",
    "tl.sum(r.to(tl.float32) - r.to(tl.float16) > 0)",
    "tl.sum(tl.where(r % 100 == 50, 1, 0))",
    "tl.sum(tl.where(r < 16, 0, r) == 500)",
    "tl.sum((r > 100) & (r < 200))",
    "tl.max(tl.cumsum(tl.where(r < 16, 0, 1)))",
    "tl.argmax(tl.where(r < 16, 0, 1), 0)",
    "tl.sum((r % 400 & 256) > 0)",
    "tl.sum(((r % 400 & 256) > 0) | (r < 5))",
    "tl.sum(r + r == 1000)",
    "tl.sum(tl.load(out + r, mask=r < 1, other=r % 400 & 256))",
    "tl.sum((tl.arange(0, 32)[:, None] == 9).broadcast_to(32, 32).reshape(1024) | (r < 5))",
    "tl.sum(tl.sum(tl.full((2, 1024), 1, tl.int32), 0) + (r < 5))",
]


@pytest.mark.parametrize("expression", BETWEEN_THE_ENDS)
def test_leaving_lanes_out_does_not_change_a_result(expression, tmp_path):
    path = tmp_path / "kernel.py"
    path.write_text(
        f"def kernel(out):\n    r = tl.arange(0, 1024)\n    tl.store(out, {expression})\n"
    )
    function = runpy.run_path(str(path), {"tl": tl})["kernel"]
    narrowed, whole = torch.zeros(2, 1, dtype=torch.int32)
    launch(function, narrowed)
    kernel = Kernel(function)
    kernel._lanes = dict.fromkeys(kernel._lanes, WIDTH)
    kernel.launch((whole,), {}, (1,))
    assert narrowed.item() == whole.item()


def softmax_with_noise(out, logits, count):
    lanes = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    used = lanes < count
    values = tl.load(logits + 2 * lanes, mask=used & (lanes % 2 == 0), other=float("-inf"))
    weights = tl.exp(values - tl.max(values))
    noisy = tl.where(used, weights / tl.sum(weights) + tl.rand(1, lanes ^ 5), 0.0)
    tl.store(out, tl.argmax(noisy, 0))


def test_lanes_that_are_masked_off_are_not_computed_whatever_their_values():
    assert launch(softmax_with_noise, torch.zeros(1), torch.zeros(12), 6) == FEWEST_LANES


def add_constant(out, values, NUMBER: tl.constexpr, REFLECTED: tl.constexpr):
    lanes = tl.arange(0, 4)
    block = tl.load(values + lanes)
    tl.store(out + lanes, NUMBER + block if REFLECTED else block + NUMBER)


def add_argument(out, values, number):
    lanes = tl.arange(0, 4)
    tl.store(out + lanes, tl.load(values + lanes) + number)


class TestIntegersBesideABlock:
    @pytest.mark.parametrize("reflected", [False, True])
    @pytest.mark.parametrize(
        ("dtype", "number"),
        [("int8", -3), ("int8", 127), ("uint8", 200), ("int32", 2**31 - 1), ("int64", 2**40 + 5)],
    )
    def test_a_constant_takes_the_blocks_type_and_the_sum_wraps(self, dtype, number, reflected):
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


def square(out, plain, annotated: tl.int64):
    tl.store(out, plain * plain)
    tl.store(out + 1, annotated * annotated)


@pytest.mark.parametrize(("plain", "squared"), [(2**16, 0), (2**31, 2**62)])
def test_an_argument_has_its_annotated_type_or_else_int32_or_int64(plain, squared):
    out = torch.zeros(2, dtype=torch.int64)
    launch(square, out, plain, 2**16)
    assert out.tolist() == [squared, 2**32]


def divide_what_was_assigned(out, flag, SEVEN: tl.constexpr):
    annotated: tl.int32 = -SEVEN
    constant: tl.constexpr = -SEVEN
    tl.store(out, annotated // 2)
    tl.store(out + 1, constant // 2)
    tl.store(out + 2, (-SEVEN if flag else 0) // 2)
    tl.store(out + 3, (flag + flag).to(tl.int32))


def test_only_a_constant_divides_as_in_python_and_booleans_add_as_bits():
    out = torch.zeros(4, dtype=torch.int32)
    launch(divide_what_was_assigned, out, True, SEVEN=7)
    assert out.tolist() == [-3, -4, -3, 0]


def compute_in_bfloat16(out, bits, halves, singles):
    lanes = tl.arange(0, 64)
    x, y = tl.load(halves + lanes), tl.load(singles + lanes)
    tl.store(out + lanes, tl.where(x > 0, x * x, -x) + y.to(x.dtype))
    tl.store(out + 64 + lanes, x * y)
    tl.store(bits + lanes, x.to(tl.int16, bitcast=True))


def test_bfloat16_is_rounded_after_each_operation_as_in_torch():
    """Triton's interpreter cannot be the oracle here, as it computes on the bits."""
    x, y = torch.randn(2, 64, generator=torch.Generator().manual_seed(0))
    x, out, bits = x.bfloat16(), torch.zeros(2, 64), torch.zeros(64, dtype=torch.int16)
    launch(compute_in_bfloat16, out, bits, x, y)
    assert out[0].tolist() == (torch.where(x > 0, x * x, -x) + y.bfloat16()).tolist()
    assert out[1].tolist() == (x * y).tolist()
    assert bits.tolist() == x.view(torch.int16).tolist()


def gram_matrix(out, matrix):
    """Multiply a 5 x 20 matrix with its own transpose, in windows of 8 x 16."""
    window = tl.make_block_ptr(matrix, (5, 20), (20, 1), (0, 0), (8, 16), (1, 0))
    product = tl.zeros((8, 8), tl.float32)
    for _ in range(2):
        part = tl.load(window, boundary_check=(0, 1), padding_option="zero")
        product = tl.dot(part, part.T, product)
        window = tl.advance(window, (0, 16))
    target = tl.make_block_ptr(out, (5, 5), (5, 1), (0, 0), (8, 8), (1, 0))
    tl.store(target, product, boundary_check=(0, 1))


def test_block_pointers_pad_what_they_load_and_clip_what_they_store():
    matrix, out = torch.arange(100.0).view(5, 20), torch.zeros(5, 5)
    launch(gram_matrix, out, matrix)
    assert out.tolist() == (matrix @ matrix.T).tolist()


def take_tickets(tickets, counter):
    lanes = tl.arange(0, 1024)
    places = 2 * tl.program_id(0) + lanes
    tl.store(tickets + places, tl.atomic_add(counter + 0 * lanes, 1, lanes < 2), lanes < 2)


def test_an_atomic_addition_gives_each_program_and_lane_another_old_value():
    tickets, counter = torch.zeros(6, dtype=torch.int32), torch.zeros(1, dtype=torch.int32)
    launch(take_tickets, tickets, counter, programs=3)
    assert (sorted(tickets.tolist()), counter.item()) == ([0, 1, 2, 3, 4, 5], 6)
