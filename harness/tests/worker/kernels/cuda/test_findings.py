"""Each kind of fault is found at its line, and is gone when the bug is mended."""

import numpy as np
import pytest

from mtpcheck._internal.worker.kernels.cuda.faults import FatalFaultError
from mtpcheck._internal.worker.kernels.cuda.library.tensors import Tensor
from mtpcheck._internal.worker.kernels.cuda.memory import Allocation
from mtpcheck_testkit.cuda import array_of, line_of

#: Kernels with a bug that `fixed` mends. Each runs as 2 blocks of 4 threads, with 8 ints in `x`.
KERNELS = {
    "write_past_a_tensor": ("x[i + !fixed] = 1;", "out-of-bounds", "writes element 8 of x"),
    "read_before_a_tensor": ("x[i] = x[i - !fixed];", "out-of-bounds", "reads element -1 of x"),
    "past_a_shared_array": (
        "__shared__ int s[4]; s[threadIdx.x + !fixed] = 1;",
        "out-of-bounds",
        "writes element 4 of s, which has 4",
    ),
    "into_the_shared_array_of_the_next_block": (
        "__shared__ int s[4]; if (i == 0) s[fixed ? 0 : 8] = 1;",
        "out-of-bounds",
        "writes element 8 of s, which has 4",
    ),
    "past_dynamic_shared_memory": (
        "extern __shared__ int s[]; s[threadIdx.x + !fixed] = 1;",
        "out-of-bounds",
        "writes element 4 of s, which has 4",
    ),
    "past_a_local_array": (
        "int a[3] = {}; x[i] = a[i % (fixed ? 3 : 4)];",
        "out-of-bounds",
        "reads element 3 of a, which has 3",
    ),
    "into_the_local_array_of_the_next_thread": (
        "int a[4] = {}; int* p = a + (i < 2 && !fixed ? 8 : 0); x[i] = *p;",
        "out-of-bounds",
        "reads element 8 of a, which has 4",
    ),
    "memcpy_past_a_local_array": (
        "int a[2]; memcpy(a, x, fixed ? 8 : 12);",
        "out-of-bounds",
        "writes 12 bytes from byte 0 of a",
    ),
    "null_pointer": ("int* p = i < 7 || fixed ? x : nullptr; p[i] = 1;", "out-of-bounds", "null"),
    "misaligned_in_one_thread": (
        "x[i] = *(int*)((char*)x + (i == 3 && !fixed));",
        "crash",
        "misaligned",
    ),
    "misaligned_vector": ("int4 v = *(int4*)(x + (fixed ? 4 : 2));", "crash", "misaligned"),
    "division_by_zero": ("x[i] = 8 / (i + fixed);", "crash", "divides an integer by zero"),
    "unset_variable": ("int v; if (i || fixed) v = 1; x[i] = v;", "uninitialised-value", "reads v"),
    "unset_condition": ("bool v; if (fixed) v = 1; if (v) x[i] = 9;", "uninitialised-value", "v"),
    "unset_float": ("float v; if (fixed) v = 1; x[i] = v > 0;", "uninitialised-value", "reads v"),
    "unset_index": ("int v; if (fixed) v = i; x[v] = 9;", "uninitialised-value", "reads v"),
    "unset_member": (
        "int2 v; v.x = 1; if (fixed) v.y = 2; x[i] = v.y;",
        "uninitialised-value",
        "reads v",
    ),
    "unset_shared_memory": (
        "__shared__ int s[4]; if (i || fixed) s[threadIdx.x] = 1; x[i] = s[0];",
        "uninitialised-value",
        "reads s",
    ),
    "unset_bytes_that_are_copied": (
        "int a[1]; if (fixed) a[0] = 1; memcpy(x + i, a, 4);",
        "uninitialised-value",
        "reads a",
    ),
    "shuffle_from_an_idle_lane": (
        "if (threadIdx.x < 2) x[i] = __shfl_sync(3, i, fixed ? 1 : 2);",
        "uninitialised-value",
        "a lane that is not running",
    ),
    "loop_that_one_thread_never_leaves": (
        "for (unsigned k = i; k != 8; k += fixed || i != 3 ? 1 : 2) {}",
        "endless-loop",
        "still in a loop",
    ),
}
TEXT = "".join(
    f"""__global__ void {name}_kernel(int* x, bool fixed) {{
      int i = blockIdx.x * blockDim.x + threadIdx.x;
      {body} // {name}.
    }}
    void {name}(paddle::Tensor& x, bool fixed) {{
      {name}_kernel<<<2, 4, 16>>>(x.data<int>(), fixed);
    }}
    """
    for name, (body, _, _) in KERNELS.items()
)
TEXT += """
__global__ void fill(int* x) { x[0] = 1; }
void launch(paddle::Tensor& x, int blocks, int threads, int depth, int shared, int allowed) {
  if (allowed) cudaFuncSetAttribute(fill, cudaFuncAttributeMaxDynamicSharedMemorySize, allowed);
  fill<<<blocks, dim3(threads, 1, depth), shared>>>(x.data<int>());
}
int element(const paddle::Tensor& x, int index) { return x.data<int>()[index]; }
long size_at(const paddle::Tensor& x, int axis) { return x.shape()[axis]; }

__global__ void pick_kernel(int* x, int* y) {
  int i = threadIdx.x, own = -i;
  int* p = i % 3 == 0 ? x + 2 * i : i % 3 == 1 ? y + 2 * i : &own;
  *p += 100;
  y[i] = *p;
}
void pick(paddle::Tensor& x, paddle::Tensor& y) {
  pick_kernel<<<1, 7>>>(x.data<int>(), y.data<int>());
}

int* scratch;
paddle::Tensor harmless(paddle::Tensor& x, std::vector<int>& calls) {
  static int count = 0;
  if (scratch) cudaFree(scratch);
  cudaMalloc(&scratch, 4);
  *scratch = 1;
  calls.push_back(0);
  int unset, *values = x.data<int>();
  if (unset == 0)
    unset = 1; // Only a repeated call comes here.
  values[0] += ++count + calls.size() + (unset & 0);
  auto half_written = paddle::empty({2}, paddle::DataType::INT32);
  half_written.data<int>()[0] = 5;
  return half_written;
}
int sum_of_new_tensor(bool fixed) {
  auto dtype = paddle::DataType::INT32;
  auto t = fixed ? paddle::zeros({2}, dtype) : paddle::empty({2}, dtype);
  return t.data<int>()[0] + t.data<int>()[1];
}
"""

pytestmark = pytest.mark.xdist_group("cuda-findings")


@pytest.fixture(scope="module")
def call(sources):
    return sources.add(TEXT)


@pytest.fixture
def faults_of(sources, call):
    def run(*arguments):
        try:
            call(*arguments)
        except FatalFaultError as error:
            return [*sources.faults, error.fault]
        return list(sources.faults)

    return run


@pytest.mark.parametrize("name", KERNELS)
def test_a_bug_is_found_at_its_line_and_its_fix_passes(faults_of, name):
    body, rule, words = KERNELS[name]
    (fault,) = faults_of(name, np.arange(8, dtype=np.int32), False)
    assert (fault.rule, fault.site.function) == (rule, f"{name}_kernel")
    assert fault.site.line == line_of(TEXT, f"// {name}.")
    assert words in fault.problem
    assert fault.source.startswith(body)
    assert faults_of(name, np.arange(8, dtype=np.int32), True) == []


def test_a_write_out_of_bounds_leaves_the_memory_beyond_alone(faults_of):
    memory = np.zeros(9, np.int32)
    assert faults_of("write_past_a_tensor", memory[:8], False)
    assert memory.tolist() == [0, 1, 1, 1, 1, 1, 1, 1, 0]


def test_threads_that_use_several_allocations_and_miss_some_each_get_their_own_value(faults_of):
    x, y = np.arange(8, dtype=np.int32), np.arange(10, 18, dtype=np.int32)
    faults = faults_of("pick", x, y)
    assert [fault.rule for fault in faults] == ["out-of-bounds"] * 2
    assert x.tolist() == [100, 1, 2, 3, 4, 5, 106, 7]
    assert y.tolist() == [100, 112, 98, 106, 0, 95, 0, 17]


def test_faults_in_a_helper_of_a_header_are_told_apart_by_the_kernels_line(sources):
    (sources.root / "helper.h").write_text("__device__ int load(int* p) { return *p; }\n")
    call = sources.add("""#include "helper.h"
        __device__ int before(int* x) { return load(x - 1); }
        __global__ void kernel(int* x) {
          x[0] = load(x + 2);
          x[1] = before(x);
        }
        void run(paddle::Tensor& x) { kernel<<<1, 1>>>(x.data<int>()); }
    """)
    call("run", np.zeros(2, np.int32))
    assert [(f.site.function, f.site.line) for f in sources.faults] == [
        ("kernel", 4),
        ("before", 2),
    ]
    assert sources.faults[0].problem.endswith("which has 2, through load() at helper.h:1")


def test_a_slice_is_checked_against_its_whole_allocation(call, faults_of):
    middle = Tensor([2], "int32", Allocation(np.arange(6, dtype=np.int32), "x"), offset=8)
    for index in (-2, 0, 3):
        assert faults_of("element", middle, index) == []
        assert call("element", middle, index) == index + 2
    for index in (-3, 4):
        assert [fault.rule for fault in faults_of("element", middle, index)] == ["out-of-bounds"]


@pytest.mark.parametrize(
    ("axis", "rules"), [(1, []), (2, ["out-of-bounds"]), (-1, ["out-of-bounds"])]
)
def test_a_vector_has_bounds_too(faults_of, axis, rules):
    assert [f.rule for f in faults_of("size_at", np.zeros((2, 3), np.int32), axis)] == rules


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ((1, 1024, 1, 48 * 1024, 0), None),
        ((1, 1025, 1, 0, 0), "a block of 1025 threads"),
        ((1, 0, 1, 0, 0), "a block of 0 threads"),
        ((1, 1, 65, 0, 0), "a block of (1, 1, 65) threads"),
        ((0, 1, 1, 0, 0), "a grid of (0, 1, 1) blocks"),
        ((1, 1, 1, 50000, 0), "50000 bytes of shared memory"),
        ((1, 1, 1, 50000, 50000), None),
    ],
)
def test_a_launch_that_cuda_refuses_is_reported_and_skipped(sources, faults_of, settings, problem):
    sources.program.restart()
    x = np.zeros(1, np.int32)
    faults = faults_of("launch", x, *settings)
    assert x[0] == (problem is None)
    assert [(f.rule, f.site.line, problem in f.problem) for f in faults] == (
        [("invalid-launch", line_of(TEXT, "fill<<<"), True)] if problem else []
    )


def test_an_unset_value_that_reaches_no_output_leaves_no_trace(sources, call):
    """The call is repeated to find that out, but only the first has any effect."""
    x, calls = np.zeros(1, np.int32), []
    for total in (2, 6, 12):
        result = call("harmless", x, calls)
        assert (sources.faults, x[0], array_of(result)[0]) == ([], total, 5)
    assert calls == [0, 0, 0]
    assert not any(hit.endswith(f":{line_of(TEXT, 'Only a repeated')}") for hit in sources.hits)


def test_a_new_tensor_is_unset_until_it_is_filled(faults_of):
    assert [fault.rule for fault in faults_of("sum_of_new_tensor", False)] == [
        "uninitialised-value"
    ]
    assert faults_of("sum_of_new_tensor", True) == []
