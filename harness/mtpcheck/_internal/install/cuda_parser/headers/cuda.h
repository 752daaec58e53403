// The part of CUDA, cuRAND and CUB that operators use. standard.h explains the markers.

#define __CUDACC__ 1
#define __CUDACC_VER_MAJOR__ 12
#define __CUDA_ARCH__ 900
#define CUDA_VERSION 12060
#define __global__ __attribute__((global))
#define __device__ ANYWHERE
#define __host__ __attribute__((host))
#define __shared__ __attribute__((shared))
#define __constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))

typedef _Float16 half, __half;
typedef __bf16 __nv_bfloat16, nv_bfloat16;
struct __nv_fp8_e4m3 { uint8_t bits; };
struct alignas(8) int2 { int x, y; };
struct alignas(16) int4 { int x, y, z, w; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
struct alignas(8) float2 { float x, y; };
struct alignas(16) float4 { float x, y, z, w; };

struct dim3 {
  OPAQUE
  unsigned x, y, z;
  ANYWHERE dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) AS("list.of");
};
struct __coordinates { unsigned x, y, z; };
extern __attribute__((device)) const __coordinates threadIdx, blockIdx, blockDim, gridDim;
constexpr int warpSize = 32;

// The runtime. All work is done when a call returns, so streams and waiting mean nothing.
typedef struct CUstream_st* cudaStream_t;
enum cudaError_t { cudaSuccess, cudaErrorInvalidValue };
enum cudaMemcpyKind {
  cudaMemcpyHostToHost, cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice,
  cudaMemcpyDefault
};
// Each value is the answer, as an H100 gives it.
enum cudaDeviceAttr {
  cudaDevAttrComputeCapabilityMajor = 9, cudaDevAttrComputeCapabilityMinor = 0,
  cudaDevAttrMultiProcessorCount = 132, cudaDevAttrMaxThreadsPerMultiProcessor = 2048,
  cudaDevAttrMaxThreadsPerBlock = 1024, cudaDevAttrMaxSharedMemoryPerBlockOptin = 232448
};
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };

int cudaConfigureCall(dim3 grid, dim3 block, size_t shared = 0, cudaStream_t = 0);
int __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared = 0, cudaStream_t = 0);
template <class F> cudaError_t cudaLaunchKernel(
    F* kernel, dim3 grid, dim3 block, void** arguments, size_t shared = 0, cudaStream_t = 0);
template <class F> cudaError_t cudaLaunchCooperativeKernel(
    F* kernel, dim3 grid, dim3 block, void** arguments, size_t shared = 0, cudaStream_t = 0);
template <class F> cudaError_t cudaFuncSetAttribute(F* kernel, cudaFuncAttribute, int value);
template <class F> cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(
    int* blocks, F, int threads, size_t) {
  *blocks = 2048 / threads < 32 ? 2048 / threads : 32;
  return cudaSuccess;
}
inline cudaError_t cudaGetDevice(int* device) { *device = 0; return cudaSuccess; }
inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  *value = attribute;
  return cudaSuccess;
}
cudaError_t cudaGetLastError() AS("nothing");
cudaError_t cudaPeekAtLastError() AS("nothing");
cudaError_t cudaDeviceSynchronize() AS("nothing");
cudaError_t cudaStreamSynchronize(cudaStream_t) AS("nothing");
inline const char* cudaGetErrorString(cudaError_t) { return ""; }
void* __allocate(size_t size);
template <class T> cudaError_t cudaMalloc(T** address, size_t size, cudaStream_t = 0) {
  *address = (T*)__allocate(size);
  return cudaSuccess;
}
cudaError_t cudaFree(void* address, cudaStream_t = 0);
inline cudaError_t cudaMemcpy(
    void* target, const void* source, size_t size, cudaMemcpyKind, cudaStream_t = 0) {
  memcpy(target, source, size);
  return cudaSuccess;
}
inline cudaError_t cudaMemset(void* target, int byte, size_t size, cudaStream_t = 0) {
  memset(target, byte, size);
  return cudaSuccess;
}
#define cudaMallocAsync cudaMalloc
#define cudaFreeAsync cudaFree
#define cudaMemcpyAsync cudaMemcpy
#define cudaMemsetAsync cudaMemset

// Arithmetic. Operands of mixed types get their common type.
template <class A, class B> ANYWHERE AS("fmin") auto min(A a, B b) -> decltype(+a + b);
template <class A, class B> ANYWHERE AS("fmax") auto max(A a, B b) -> decltype(+a + b);
ANYWHERE float __expf(float) AS("exp");
ANYWHERE float __logf(float) AS("log");
ANYWHERE int __popc(unsigned) AS("count_bits");
ANYWHERE int __popcll(unsigned long long) AS("count_bits");
ANYWHERE inline int __ffs(int x) { return x ? __popc(x ^ (x - 1u)) : 0; }
ANYWHERE inline float rsqrtf(float x) { return 1 / sqrtf(x); }
ANYWHERE inline float __fdividef(float a, float b) { return a / b; }
ANYWHERE inline float __fmul_rn(float a, float b) { return a * b; }
ANYWHERE inline float __half2float(half x) { return x; }
ANYWHERE inline half __float2half(float x) { return x; }
ANYWHERE inline float __bfloat162float(__nv_bfloat16 x) { return x; }
ANYWHERE inline __nv_bfloat16 __float2bfloat16(float x) { return x; }
ANYWHERE inline int __float_as_int(float x) { return *(int*)&x; }
ANYWHERE inline float __int_as_float(int x) { return *(float*)&x; }
template <class T> ANYWHERE T __ldg(const T* address) { return *address; }

// Threads run in lockstep, so every barrier has been reached already.
#define __syncthreads __barrier  // Clang has its own function of that name.
ANYWHERE void __barrier() AS("nothing");
ANYWHERE void __syncwarp(unsigned mask = 0xffffffff) AS("nothing");
ANYWHERE void __threadfence() AS("nothing");
ANYWHERE void __threadfence_block() AS("nothing");
ANYWHERE void cudaGridDependencySynchronize() AS("nothing");
ANYWHERE void cudaTriggerProgrammaticLaunchCompletion() AS("nothing");
namespace cooperative_groups {
struct grid_group { OPAQUE ANYWHERE void sync() const AS("nothing"); };
struct thread_block { OPAQUE ANYWHERE void sync() const AS("nothing"); };
ANYWHERE grid_group this_grid() AS("list.empty");
ANYWHERE thread_block this_thread_block() AS("list.empty");
}  // namespace cooperative_groups

#define ATOMIC(name) template <class T> ANYWHERE T name(T* address, __remove_cv(T) value);
ATOMIC(atomicAdd) ATOMIC(atomicSub) ATOMIC(atomicMin) ATOMIC(atomicMax) ATOMIC(atomicExch)
ATOMIC(atomicAnd) ATOMIC(atomicOr)
#undef ATOMIC
template <class T> ANYWHERE T atomicCAS(T* address, __remove_cv(T) expected, __remove_cv(T) value);

template <class T> ANYWHERE T __shfl_sync(unsigned mask, T value, int lane, int width = 32);
template <class T> ANYWHERE T __shfl_up_sync(unsigned mask, T value, unsigned by, int width = 32);
template <class T> ANYWHERE T __shfl_down_sync(unsigned mask, T value, unsigned by, int width = 32);
template <class T> ANYWHERE T __shfl_xor_sync(unsigned mask, T value, int bits, int width = 32);
ANYWHERE unsigned __ballot_sync(unsigned mask, bool vote);
ANYWHERE inline int __any_sync(unsigned mask, bool vote) { return __ballot_sync(mask, vote) != 0; }
ANYWHERE inline int __all_sync(unsigned mask, bool vote) { return __ballot_sync(mask, !vote) == 0; }

// Over the running threads of a block: the sum, the sum up to this thread, and the extremes.
template <class T> ANYWHERE T __block_sum(T value);
template <class T> ANYWHERE T __block_running_sum(T value);
template <class T> ANYWHERE T __block_max(T value);
template <class T> ANYWHERE T __block_min(T value);
ANYWHERE inline int __syncthreads_count(bool vote) { return __block_sum<int>(vote); }
ANYWHERE inline int __syncthreads_or(bool vote) { return __block_max<int>(vote); }
ANYWHERE inline int __syncthreads_and(bool vote) { return __block_min<int>(vote); }

namespace cub {
enum BlockReduceAlgorithm {
  BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY, BLOCK_REDUCE_RAKING, BLOCK_REDUCE_WARP_REDUCTIONS
};
enum BlockScanAlgorithm { BLOCK_SCAN_RAKING, BLOCK_SCAN_RAKING_MEMOIZE, BLOCK_SCAN_WARP_SCANS };
template <class K, class V> struct KeyValuePair { K key; V value; };
struct Sum {};
struct Max {};
struct Min {};
struct ArgMax {
  template <class P> ANYWHERE P operator()(const P& a, const P& b) const {
    return b.value > a.value || (b.value == a.value && b.key < a.key) ? b : a;
  }
};
struct ArgMin {};

template <class T, int THREADS, BlockReduceAlgorithm = BLOCK_REDUCE_WARP_REDUCTIONS>
struct BlockReduce {
  OPAQUE
  struct TempStorage {};
  ANYWHERE BlockReduce(TempStorage&) AS("list.of");
  ANYWHERE T Sum(T value) { return __block_sum(value); }
  ANYWHERE T Sum(T value, int valid) { return __block_sum(threadIdx.x < valid ? value : T(0)); }
  template <int N> ANYWHERE T Sum(T (&values)[N]) {
    T sum = values[0];
    for (int i = 1; i < N; i++) sum += values[i];
    return __block_sum(sum);
  }
  ANYWHERE T Reduce(T value, cub::Sum) { return __block_sum(value); }
  ANYWHERE T Reduce(T value, cub::Max) { return __block_max(value); }
  ANYWHERE T Reduce(T value, cub::Min) { return __block_min(value); }
  template <class Operator> ANYWHERE T Reduce(T value, Operator combine) {
    __shared__ T values[THREADS];
    values[threadIdx.x] = value;
    for (int gap = 1; gap < THREADS; gap *= 2)
      if (threadIdx.x % (2 * gap) == 0 && threadIdx.x + gap < THREADS)
        values[threadIdx.x] = combine(values[threadIdx.x], values[threadIdx.x + gap]);
    return values[0];
  }
  template <int N, class Operator> ANYWHERE T Reduce(T (&values)[N], Operator combine) {
    T value = values[0];
    for (int i = 1; i < N; i++) value = combine(value, values[i]);
    return Reduce(value, combine);
  }
};

template <class T, int THREADS, BlockScanAlgorithm = BLOCK_SCAN_RAKING>
struct BlockScan {
  OPAQUE
  struct TempStorage {};
  ANYWHERE BlockScan(TempStorage&) AS("list.of");
  ANYWHERE void InclusiveSum(T value, T& sum) { sum = __block_running_sum(value); }
  ANYWHERE void ExclusiveSum(T value, T& sum) { sum = __block_running_sum(value) - value; }
  ANYWHERE void InclusiveSum(T value, T& sum, T& total) {
    InclusiveSum(value, sum);
    total = __block_sum(value);
  }
  ANYWHERE void ExclusiveSum(T value, T& sum, T& total) {
    ExclusiveSum(value, sum);
    total = __block_sum(value);
  }
  template <int N> ANYWHERE void InclusiveSum(T (&values)[N], T (&sums)[N]) {
    T own = 0;
    for (int i = 0; i < N; i++) sums[i] = own += values[i];
    T before = __block_running_sum(own) - own;
    for (int i = 0; i < N; i++) sums[i] += before;
  }
};

struct DeviceScan {
  // A call without storage only asks how much storage is needed.
  template <class In, class Out> static cudaError_t InclusiveSum(
      void* storage, size_t& size, In values, Out sums, int count, cudaStream_t = 0) {
    if (!storage) size = 1;
    else for (int i = 0; i < count; i++) sums[i] = i ? sums[i - 1] + values[i] : values[i];
    return cudaSuccess;
  }
};
}  // namespace cub

// cuRAND's numbers are not reproduced. This is SplitMix64, with a stream for each seed and sequence.
typedef struct { uint64_t counter; } curandState_t, curandState, curandStatePhilox4_32_10_t;
ANYWHERE inline uint64_t __mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9UL;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EBUL;
  return x ^ (x >> 31);
}
ANYWHERE inline void curand_init(uint64_t seed, uint64_t sequence, uint64_t offset, curandState* state) {
  state->counter = __mix(__mix(seed + 1) + sequence) + offset * 0x9E3779B97F4A7C15UL;
}
ANYWHERE inline unsigned curand(curandState* state) {
  return __mix(state->counter += 0x9E3779B97F4A7C15UL) >> 32;
}
ANYWHERE inline float curand_uniform(curandState* state) {
  return ((curand(state) >> 8) + 1) / 16777216.f;
}
