"""CUDA's, CUB's and Paddle's functions give what their manuals say, worked out here with NumPy."""

import numpy as np
import pytest

from mtpcheck._internal.worker.kernels.cuda.faults import NotInterpretedError, ThrownError
from mtpcheck_testkit.cuda import array_of, tensor

#: Two blocks of 64 threads. Each thread has its number in `i`, and one of these in `v`.
VALUES = np.random.default_rng(13).integers(-99, 100, 128).astype(np.int32)
I, BLOCKS, WARPS = np.arange(128), VALUES.reshape(2, 64), VALUES.reshape(4, 32)  # noqa: E741
PAIRS = np.stack([VALUES, I], 1).reshape(2, 128)


def for_all(results):
    return np.repeat(results, 128 // len(results))


def before(sums, first=0):
    return np.insert(sums[:, :-1], 0, first, axis=1)


def using(kind, statements):
    return f"using C = cub::{kind}; __shared__ C::TempStorage storage; C c(storage); {statements}"


#: Statements that set `r`, and its value in each thread.
KERNELS = {
    "shuffle": ("r = __shfl_sync(~0u, v, 37);", for_all(WARPS[:, 5])),
    "shuffle_by_thread": ("r = __shfl_sync(~0u, v, i + 1, 8);", VALUES[I // 8 * 8 + (I + 1) % 8]),
    "shuffle_up": ("r = __shfl_up_sync(~0u, v, 3);", VALUES[np.where(I % 32 < 3, I, I - 3)]),
    "shuffle_down": (
        "r = __shfl_down_sync(~0u, v, 3, 16);",
        VALUES[np.where(I % 16 > 12, I, I + 3)],
    ),
    "shuffle_xor": ("r = __shfl_xor_sync(~0u, v, 5);", VALUES[I ^ 5]),
    "shuffle_xor_reads_only_earlier_groups": ("r = __shfl_xor_sync(~0u, v, 8, 8);", VALUES[I & ~8]),
    "shuffle_in_some_warps": (
        "r = v; if (threadIdx.x >= 32) r = __shfl_xor_sync(~0u, v, 5);",
        VALUES[np.where(I % 64 < 32, I, I ^ 5)],
    ),
    "shuffle_in_halves_of_two_warps": (
        "r = v; if (i >= 16 && i < 48) r = __shfl_sync(__activemask(), v, 1, 16);",
        VALUES[np.where((I >= 16) & (I < 48), I // 16 * 16 + 1, I)],
    ),
    "ballot": (
        "r = __ballot_sync(~0u, v > 0);",
        for_all(((WARPS > 0).astype(np.int64) << I[:32]).sum(1)),
    ),
    "ballot_of_numbers": (
        "r = __ballot_sync(~0u, v & 6);",
        for_all(((WARPS & 6 != 0).astype(np.int64) << I[:32]).sum(1)),
    ),
    "any_of_numbers": ("r = __any_sync(~0u, i == 63 ? 2 : 0);", for_all([0, 1, 0, 0])),
    "votes": (
        "r = __any_sync(~0u, i == 40) + 2 * __all_sync(~0u, i > 70);",
        for_all([0, 1, 0, 2]),
    ),
    "active_mask": ("if (i % 2) r = __activemask();", I % 2 * 0xAAAAAAAA),
    "barriers_that_vote": (
        "r = __syncthreads_count(v & 6) * 4 + __syncthreads_or(i == 70);"
        "r += 2 * __syncthreads_and(i < 99);",
        for_all((BLOCKS & 6 != 0).sum(1) * 4 + [2, 1]),
    ),
    "shared_memory_of_each_block": (
        "__shared__ int s[64]; s[threadIdx.x] = v; __syncthreads(); r = s[63 - threadIdx.x];",
        BLOCKS[:, ::-1],
    ),
    "atomic_add": (
        "__shared__ int s; s = 0; r = atomicAdd(&s, v); r += 1000 * s;",
        before(BLOCKS.cumsum(1)) + 1000 * BLOCKS.sum(1, keepdims=True),
    ),
    "atomic_extremes": (
        "__shared__ int s[2]; s[i % 2] = 0; atomicMax(s, v); atomicMin(s + 1, v); r = s[0] * s[1];",
        for_all(BLOCKS.max(1) * BLOCKS.min(1)),
    ),
    "atomic_exchanges": (
        "__shared__ int s; s = 0; r = atomicCAS(&s, 0, i + 1) == 0; r += 2 * atomicExch(&s, i);",
        np.where(I % 64, 2 * (I - 1), 1 + 2 * (I + 1)),
    ),
    "atomic_counters": (
        "__shared__ unsigned a, b; a = b = 0; r = atomicInc(&a, 4) * 10 + atomicDec(&b, 2);",
        I % 64 % 5 * 10 + -(I % 64) % 3,
    ),
    "atomic_bits": (
        "__shared__ int s; s = 0; atomicXor(&s, v); r = s;",
        for_all(np.bitwise_xor.reduce(BLOCKS, 1)),
    ),
    "retrying_compare_and_swap": (
        "__shared__ int s; s = 0; int old = s, seen;"
        "while ((seen = atomicCAS(&s, old, old + v)) != old) old = seen; r = s;",
        for_all(BLOCKS.sum(1)),
    ),
    "block_sum": (using("BlockReduce<int, 64>", "r = c.Sum(v);"), for_all(BLOCKS.sum(1))),
    "block_sum_of_some": (
        using("BlockReduce<int, 64>", "r = c.Sum(v, 9) * 1000 + c.Reduce(v, cub::Min(), 5);"),
        for_all(BLOCKS[:, :9].sum(1) * 1000 + BLOCKS[:, :5].min(1)),
    ),
    "block_max": (
        using("BlockReduce<float, 64>", "r = c.Reduce((float)v, cub::Max());"),
        for_all(BLOCKS.max(1)),
    ),
    "block_max_keeps_a_nan_only_from_the_first_thread": (
        using(
            "BlockReduce<float, 64>",
            "float m = c.Reduce(i == 0 || i == 65 ? NAN : v, cub::Max()); r = m == m ? m : 999;",
        ),
        for_all([999, np.delete(BLOCKS[1], 1).max()]),
    ),
    "block_arg_min": (
        using(
            "BlockReduce<cub::KeyValuePair<int, int>, 64>",
            "r = c.Reduce({(int)threadIdx.x, v / 20}, cub::ArgMin()).key;",
        ),
        for_all(np.trunc(BLOCKS / 20).argmin(1)),
    ),
    "block_reduce_keeps_the_order": (
        using(
            "BlockReduce<int, 64>", "r = c.Reduce(v, [](int a, int b) { return b > 50 ? b : a; });"
        ),
        for_all([block[block > 50][-1] for block in BLOCKS]),
    ),
    "warp_sum": (using("WarpReduce<int>", "r = c.Sum(v);"), for_all(WARPS.sum(1))),
    "small_warp_max": (
        using("WarpReduce<int, 8>", "r = c.Reduce(v, cub::Max());"),
        for_all(VALUES.reshape(-1, 8).max(1)),
    ),
    "warp_scan": (
        using("WarpScan<int>", "int a, total; c.ExclusiveSum(v, a, total); r = a * 3 + total;"),
        before(WARPS.cumsum(1)) * 3 + WARPS.sum(1, keepdims=True),
    ),
    "block_scan": (
        using("BlockScan<int, 64>", "int total; c.InclusiveSum(v, v, total); r = v * 3 + total;"),
        BLOCKS.cumsum(1) * 3 + BLOCKS.sum(1, keepdims=True),
    ),
    "block_scan_of_arrays": (
        using("BlockScan<int, 64>", "int a[2] = {v, i}, t; c.ExclusiveSum(a, a, t); r = a[1] + t;"),
        PAIRS.cumsum(1)[:, ::2] + PAIRS.sum(1, keepdims=True),
    ),
    "block_scan_of_floats": (
        using(
            "BlockScan<float, 64>", "float a; c.ExclusiveSum(i % 64 < 63 ? v : 1e30f, a); r = a;"
        ),
        before(BLOCKS.cumsum(1)),
    ),
    "block_scan_with_an_operator": (
        using("BlockScan<int, 64>", "c.ExclusiveScan(v, v, -50, cub::Max()); r = v;"),
        np.maximum(before(np.maximum.accumulate(BLOCKS, 1), -50), -50),
    ),
    "groups": (
        "auto grid = cooperative_groups::this_grid(); grid.sync();"
        "r = grid.thread_rank() + grid.size() * cooperative_groups::this_thread_block().size();",
        I + 128 * 64,
    ),
    "bits": (
        "r = __clz(v) + 100 * __ffs(v) + 10000 * __popc(v) + 1000000L * (__brev(i) >> 25);",
        [
            32
            - v.bit_length()
            + 100 * (v & -v).bit_length()
            + 10000 * v.bit_count()
            + 1000000 * int(f"{i:07b}"[::-1], 2)
            for i, v in enumerate(VALUES.astype(np.uint32).tolist())
        ],
    ),
    "vector_types": (
        "int4 a = make_int4(1, v, 3, i); float2 b = make_float2(0.5f, 2); r = a.y * b.y + a.w;",
        VALUES * 2 + I,
    ),
    "mixed_min": (
        "r = min(v, 5u) + max(v, 1L << 40);",
        np.where(VALUES < 0, 5, np.minimum(VALUES, 5)) + np.int64(2**40),
    ),
    "floats_saturate": (
        "r = (int)(v * 1e30f) + (long)(unsigned)(v * 1.0f) + (int)(NAN * v);",
        np.select([VALUES > 0, VALUES < 0], [VALUES.astype(np.int64) + 2**31 - 1, -(2**31)]),
    ),
    "half_rounds_each_result": (
        "half a = v * 0.37f, b = a * a + (half)2049; r = __half2float(b) * 16;",
        (np.square((VALUES.astype("f") * np.float32(0.37)).astype("e")) + np.float16(2049)).astype(
            "f"
        )
        * 16,
    ),
    "bfloat16_rounds_to_even": (
        "__nv_bfloat16 a[1] = {__float2bfloat16(256 + i)}; r = (long)a[0] + (*(short*)a << 16);",
        256 + np.rint(I / 2).astype(int) * 2 + ((0x4380 + np.rint(I / 2).astype(int)) << 16),
    ),
}
TEXT = "".join(
    f"""__global__ void {name}_kernel(const int* values, long* out) {{
      int i = blockIdx.x * blockDim.x + threadIdx.x, v = values[i];
      long r = 0;
      {statements}
      out[i] = r;
    }}
    void {name}(const paddle::Tensor& values, paddle::Tensor& out) {{
      {name}_kernel<<<2, 64>>>(values.data<int>(), out.data<long>());
    }}
    """
    for name, (statements, _) in KERNELS.items()
)
TEXT += """
using paddle::Tensor;
struct Settings { int base; };
__constant__ int SCALE[1];
__global__ void number(long* out, Settings settings, float half) {
  int i = (blockIdx.y * blockDim.z + threadIdx.z) * blockDim.x + threadIdx.x;
  settings.base += i;
  cooperative_groups::this_grid().sync();
  out[i] = settings.base * SCALE[0] * half;
}
void launch(Tensor& x, int way) {
  long* out = x.data<long>();
  Settings settings{10};
  float half = 0.5;
  int scale = 4;
  cudaMemcpyToSymbol(SCALE, &scale, sizeof scale);
  dim3 grid(1, 2), block(2, 1, 2);
  auto kernel = number;
  void* arguments[] = {&out, &settings, &half};
  cudaLaunchAttribute attribute;
  attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attribute.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config = {};
  config.gridDim = grid, config.blockDim = block, config.attrs = &attribute, config.numAttrs = 1;
  if (way == 0) number<<<grid, block>>>(out, settings, half);
  if (way == 1) kernel<<<grid, block, 0, x.stream()>>>(out, settings, half);
  if (way == 2) cudaLaunchCooperativeKernel((void*)number, grid, block, arguments);
  if (way == 3) cudaLaunchKernelEx(&config, number, out, settings, 0.5);
}
void device_scan(Tensor& x) {
  size_t size;
  char storage;
  cub::DeviceScan::ExclusiveSum(nullptr, size, x.data<int>(), x.data<int>(), x.numel());
  cub::DeviceScan::ExclusiveSum(&storage, size, x.data<int>(), x.data<int>(), x.numel());
}
std::vector<Tensor> shapes(const Tensor& sizes) {
  std::vector<int> narrow{2, 3};
  int rows = 2;
  Tensor first = paddle::full({rows, 3}, 1.5, paddle::DataType::INT64, sizes.place());
  return {first, paddle::full(narrow, 1), paddle::full({sizes}, 1), paddle::ones(first.dims()),
          paddle::ones_like(first, paddle::DataType::INT8), paddle::full_like(first, true),
          paddle::experimental::ones(common::make_ddim(first.shape()))};
}
std::vector<bool> places(const Tensor& x) {
  Tensor on_host = x.copy_to(paddle::CPUPlace(), true);
  return {x.is_gpu(), x.place() == paddle::GPUPlace(0), on_host.is_cpu(),
          on_host.place() != x.place(), paddle::empty_like(on_host).is_cpu(),
          paddle::empty({1}).is_cpu(), x.dims().size() - 9 < 0};
}
Tensor rows(Tensor& x, int begin, int end) {
  Tensor part = x.slice(begin, end), copy = part.copy_to(x.place(), false);
  part.data<int>()[0] = -1;
  return copy;
}
int optionals(const paddle::optional<Tensor>& x) {
  paddle::optional<int> count = 5;
  return (x ? x->numel() : -1) + *count * 10 + (x.get_ptr() == nullptr) * 100;
}
void refuse(const Tensor& x, int way) {
  PADDLE_ENFORCE_NE(way, 0, phi::errors::InvalidArgument("way is %d", way));
  if (way == 1) x.data<float>();
  if (way == 2) throw std::runtime_error("the second way");
  if (way == 3) throw phi::errors::Unimplemented("way %d", way);
  if (way == 4) std::stoi("four");
}
void add_halves(Tensor& x, bool adds) {
  auto* values = x.data<phi::dtype::float16>();
  values[0] = adds ? values[1] + values[1] : values[1];
}
"""

pytestmark = pytest.mark.xdist_group("cuda-library")


@pytest.fixture(scope="module")
def call(sources):
    return sources.add(TEXT)


@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_gives_each_thread_its_result(sources, call, name):
    out = np.zeros(128, np.int64)
    call(name, VALUES.copy(), out)
    assert (out.tolist(), sources.faults) == (np.ravel(KERNELS[name][1]).tolist(), [])


@pytest.mark.parametrize("way", range(4), ids=["brackets", "pointer", "cooperative", "config"])
def test_each_way_to_launch_gives_each_thread_its_own_arguments(sources, call, way):
    out = np.zeros(8, np.int64)
    call("launch", out, way)
    assert (out.tolist(), sources.faults) == (list(range(20, 36, 2)), [])


def test_a_scan_of_the_device_may_be_in_place(call):
    x = np.array([3, 4, 5], np.int32)
    call("device_scan", x)
    assert x.tolist() == [0, 3, 7]


def test_a_shape_may_be_given_in_each_of_paddles_ways(call):
    results = list(map(array_of, call("shapes", np.array([2, 3], np.int32))))
    assert [result.tolist() for result in results] == [[[1, 1, 1]] * 2] * 7
    assert "".join(result.dtype.char for result in results) == "lfffblf"


def test_a_tensor_knows_its_place(call):
    assert call("places", np.zeros(2, np.int32)) == [True] * 7


def test_a_slice_shares_memory_and_a_copy_does_not(call):
    x = np.arange(6, dtype=np.int32).reshape(3, 2)
    assert array_of(call("rows", x, 1, 3)).tolist() == [[2, 3], [4, 5]]
    assert x.ravel().tolist() == [0, 1, -1, 3, 4, 5]
    with pytest.raises(ThrownError, match="rows 2 to 4"):
        call("rows", x, 2, 4)


def test_an_optional_holds_a_tensor_a_number_or_nothing(call):
    assert call("optionals", [tensor(np.zeros(3, np.int32))]) == 53
    assert call("optionals", []) == 149


@pytest.mark.parametrize(
    ("way", "message"),
    list(
        enumerate(
            ["does not hold", "int32, and is read as float32", "second way", "way %d", "four"]
        )
    ),
)
def test_an_exception_says_what_was_refused(call, way, message):
    with pytest.raises(ThrownError, match=message):
        call("refuse", np.zeros(1, np.int32), way)


def test_opaque_halves_may_be_moved_but_not_added(sources, call, monkeypatch):
    x = np.array([0, 1.5], np.float16)
    call("add_halves", x, True)
    assert x[0] == 3
    monkeypatch.setattr(sources.program.machine, "halves_are_opaque", "these halves")
    call("add_halves", x, False)
    assert x[0] == 1.5
    with pytest.raises(NotInterpretedError, match="these halves"):
        call("add_halves", x, True)
