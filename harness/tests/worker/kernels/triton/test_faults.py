"""A kernel's mistakes are reported at its line, and what is unknown is refused by name."""

import inspect
from pathlib import Path

import pytest
import torch

tl = pytest.importorskip("triton.language", reason="not run: triton is not installed")

import triton  # noqa: E402
from triton.runtime.autotuner import Autotuner  # noqa: E402
from triton.runtime.interpreter import InterpretedFunction  # noqa: E402

from mtpcheck._internal.worker.kernels.triton import launch  # noqa: E402
from mtpcheck._internal.worker.trace import TRACE  # noqa: E402

exp = tl.exp


@pytest.fixture(autouse=True)
def installed(monkeypatch):
    """Take over launches for one test, as a worker does."""
    monkeypatch.setattr(InterpretedFunction, "run", InterpretedFunction.run)
    monkeypatch.setattr(Autotuner, "_bench", Autotuner._bench)
    launch.install(lambda run: run)
    TRACE.take()
    yield
    TRACE.take()


def run(function, *args, programs=1, **constants):
    """Launch a kernel, and return the faults that it survived."""
    InterpretedFunction(function)[(programs,)](*args, **constants)
    return list(TRACE.take().faults.values())


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(number for number, line in enumerate(lines) if text in line)


def assert_ends_at(raised, function, text):
    """The last frame of a crash is the line that its finding names."""
    last = raised.traceback[-1]
    assert (last.path, last.lineno + 1) == (Path(__file__), line_of(function, text))


def copy(out, table, start, count, UNKNOWN: tl.constexpr = False):
    lanes = tl.arange(0, 4)
    values = tl.load(table + start + lanes, mask=lanes < count, other=-1)
    if UNKNOWN:
        values = tl.fma(values, 1.0, 0.0)
    tl.store(out + lanes, values)


def look_up(out, table, indices):
    index = tl.load(indices + tl.program_id(0))
    tl.store(out + tl.program_id(0), tl.load(table + index))


def reads_every_lane(out, table, count):
    lanes = tl.arange(0, 1024)
    tl.store(out + lanes, tl.load(table + lanes), mask=lanes < count)


def copy_between_addresses(addresses, source_offset, target_offset):
    lanes = tl.arange(0, 2)
    sources = (tl.load(addresses + lanes) + source_offset).to(tl.pointer_type(tl.float32))
    target = (tl.load(addresses + 2) + target_offset).to(tl.pointer_type(tl.float32))
    tl.store(target + lanes, tl.load(sources + 1))


@pytest.mark.parametrize("unknown", [False, True], ids=["here", "in Triton's interpreter"])
class TestBounds:
    TABLE = torch.arange(10.0, 16.0)

    def test_a_load_past_the_end_is_reported_and_the_kernel_goes_on(self, unknown):
        out = torch.zeros(4)
        [fault] = run(copy, out, self.TABLE, 4, 3, unknown)
        assert (fault.rule, fault.site.function) == ("out-of-bounds", "copy")
        assert fault.site.line == line_of(copy, "tl.load")
        assert Path(__file__).match(fault.site.path)
        assert fault.source.startswith("values = tl.load(")
        assert out[[0, 1, 3]].tolist() == [14, 15, -1]

    def test_a_load_before_the_start_is_reported(self, unknown):
        assert len(run(copy, torch.zeros(4), self.TABLE, -1, 4, unknown)) == 1

    def test_lanes_that_are_masked_off_may_point_anywhere(self, unknown):
        assert run(copy, torch.zeros(4), self.TABLE, 4, 2, unknown) == []
        assert run(copy, torch.zeros(4), torch.zeros(0), 0, 0, unknown) == []

    def test_the_bounds_are_those_of_the_allocation_and_not_of_a_slice(self, unknown):
        out = torch.zeros(4)
        assert run(copy, out, self.TABLE[2:3], -1, 4, unknown) == []
        assert out.tolist() == [11, 12, 13, 14]

    def test_a_store_past_the_end_is_a_crash_at_its_line(self, unknown):
        with pytest.raises(IndexError, match="it writes") as raised:
            run(copy, torch.zeros(3), self.TABLE, 0, 4, unknown)
        assert_ends_at(raised, copy, "tl.store")


class TestLoadsWithNoMask:
    def test_the_finding_names_the_element_and_the_load_gives_zero(self):
        out = torch.ones(2)
        [fault] = run(look_up, out, torch.tensor([5.0, 6.0]), torch.tensor([1, 10**9]), programs=2)
        assert fault.problem == "reads element 1000000000 of a tensor that has 2"
        assert out.tolist() == [6, 0]

    def test_a_lane_whose_value_is_never_used_is_reported_too(self):
        [fault] = run(reads_every_lane, torch.zeros(3), torch.zeros(1000), 3)
        assert fault.problem == "reads element 1023 of a tensor that has 1000"


class TestAddressesFromATable:
    @pytest.fixture
    def tensors(self):
        return [torch.tensor([1.0, 2.0]), torch.tensor([3.0, 4.0, 5.0]), torch.zeros(2)]

    @pytest.fixture
    def addresses(self, tensors):
        return torch.tensor([tensor.data_ptr() for tensor in tensors])

    def test_each_lane_may_point_into_another_tensor(self, tensors, addresses):
        assert run(copy_between_addresses, addresses, 0, 0) == []
        assert tensors[2].tolist() == [2, 4]

    def test_a_load_past_one_tensor_is_reported(self, tensors, addresses):
        [fault] = run(copy_between_addresses, addresses, 4, 0)
        assert fault.problem == "reads at an address that belongs to no tensor"
        assert tensors[2].tolist() == [0, 5]

    def test_a_load_from_a_freed_tensor_is_reported(self, tensors, addresses):
        del tensors[0]
        assert len(run(copy_between_addresses, addresses, 0, 0)) == 1

    def test_a_store_past_the_end_is_a_crash(self, addresses):
        with pytest.raises(IndexError, match="belongs to no tensor"):
            run(copy_between_addresses, addresses, 0, 4)

    def test_a_misaligned_address_is_a_crash(self, addresses):
        with pytest.raises(ValueError, match="not a multiple of 4 bytes"):
            run(copy_between_addresses, addresses, -2, 0)


def break_a_rule(out, RULE: tl.constexpr):
    lanes = tl.arange(0, 4)
    if RULE == "power of 2":
        tl.store(out + tl.arange(0, 6), 1)
    elif RULE == "power of 2, and not 12":
        tl.full((4, 12), 0, tl.int32)
    elif RULE == "do not broadcast":
        tl.arange(0, 512) + tl.arange(0, 1024)
    elif RULE == "must be boolean":
        tl.store(out + lanes, 1, mask=lanes)
    elif RULE == "out of range":
        lanes.to(tl.int8) + 300
    elif RULE == "differ in sign":
        lanes.to(tl.uint32) // lanes
    elif RULE == "needs fp32":
        tl.exp(lanes)


@pytest.mark.parametrize(
    "rule",
    [
        "power of 2",
        "power of 2, and not 12",
        "do not broadcast",
        "must be boolean",
        "out of range",
        "differ in sign",
        "needs fp32",
    ],
)
def test_a_kernel_that_would_not_compile_is_a_crash_at_its_line(rule):
    with pytest.raises(ValueError, match=rule) as raised:
        run(break_a_rule, torch.zeros(8), rule)
    assert raised.traceback[-1].lineno == line_of(break_a_rule, f'"{rule}"')


def assembly(out):
    tl.inline_asm_elementwise("mov.b32 $0, 1;", "=r", [], tl.int32, True, 1)


def add_then_use_unknown(out):
    tl.store(out, tl.load(out) + 1)
    for number in range(-1, 0):
        tl.store(out + 1, tl.fma(exp(0.0), 2.0, (number // 2).to(tl.float32)))


class TestUnknownConstructs:
    def test_tritons_interpreter_runs_the_kernel_from_the_start(self, capsys):
        out = torch.zeros(2)
        run(add_then_use_unknown, out)
        assert out.tolist() == [1, 2]
        assert "does not know tl.fma" in capsys.readouterr().err

    def test_one_that_neither_interpreter_knows_is_refused_with_its_line(self):
        refusal = rf"does not know tl.inline_asm_elementwise \(.*:{line_of(assembly, 'tl.')}\)"
        with pytest.raises(Exception, match=refusal):
            run(assembly, torch.zeros(1))

    def test_bfloat16_is_not_left_to_tritons_interpreter(self):
        with pytest.raises(Exception, match=r"does not know tl\.fma.*wrongly with bfloat16"):
            run(add_then_use_unknown, torch.zeros(2, dtype=torch.bfloat16))


def store_one(out):
    tl.store(out, 1)


def take_a_float8(out, unused: tl.float8e5):
    tl.store(out + 1, 2)


def test_a_kernel_that_cannot_start_leaves_the_stores_of_the_last_one():
    out = torch.zeros(2, dtype=torch.int32)
    run(store_one, out)
    run(take_a_float8, out, 0.0)
    assert out.tolist() == [1, 2]


def add_exponential(out, SIZE: tl.constexpr, SCALE: tl.constexpr):
    tl.store(out, tl.load(out) + SIZE * SCALE * exp(0.0))


def test_an_autotuned_kernel_runs_once_with_its_first_configuration(capsys):
    kernel = triton.heuristics({"SCALE": lambda args: 10})(InterpretedFunction(add_exponential))
    kernel = triton.autotune([triton.Config({"SIZE": size}) for size in (4, 2)], key=[])(kernel)
    kernel[(1,)](out := torch.zeros(1))
    assert out.item() == 40
    assert capsys.readouterr().err == ""
