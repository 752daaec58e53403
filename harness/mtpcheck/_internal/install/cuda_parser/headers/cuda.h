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
#define VECTORS(name, T)                                                                     \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                         \
  struct name##3 { T x, y, z; };                                                             \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };              \
  ANYWHERE inline name##2 make_##name##2(T x, T y) { return {x, y}; }                        \
  ANYWHERE inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }                \
  ANYWHERE inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(char, signed char) VECTORS(uchar, unsigned char) VECTORS(short, short) VECTORS(int, int)
VECTORS(uint, unsigned) VECTORS(longlong, long long) VECTORS(float, float) VECTORS(double, double)
#undef VECTORS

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
// Each value is the answer, as the smallest MIG instance of an H100 gives it. With few
// multiprocessors, kernels that fill the GPU launch fewer idle threads, and their loops stride.
enum cudaDeviceAttr {
  cudaDevAttrComputeCapabilityMajor = 9, cudaDevAttrComputeCapabilityMinor = 0,
  cudaDevAttrMultiProcessorCount = 16, cudaDevAttrMaxThreadsPerMultiProcessor = 2048,
  cudaDevAttrMaxThreadsPerBlock = 1024, cudaDevAttrMaxSharedMemoryPerBlockOptin = 232448
};
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };

int cudaConfigureCall(dim3 grid, dim3 block, size_t shared = 0, cudaStream_t = 0);
int __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared = 0, cudaStream_t = 0);
template <class F> cudaError_t cudaLaunchKernel(
    F* kernel, dim3 grid, dim3 block, void** arguments, size_t shared = 0, cudaStream_t = 0);
template <class F> cudaError_t cudaLaunchCooperativeKernel(
    F* kernel, dim3 grid, dim3 block, void** arguments, size_t shared = 0, cudaStream_t = 0);
// Clusters are not declared. The other attributes change nothing in lockstep.
enum cudaLaunchAttributeID {
  cudaLaunchAttributeCooperative = 2, cudaLaunchAttributeProgrammaticStreamSerialization = 6
};
struct cudaLaunchAttribute {
  cudaLaunchAttributeID id;
  union { int cooperative, programmaticStreamSerializationAllowed; } val;
};
struct cudaLaunchConfig_t {
  OPAQUE
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
  cudaLaunchAttribute* attrs;
  unsigned numAttrs;
  cudaLaunchConfig_t(dim3 = dim3(), dim3 = dim3(), size_t = 0, cudaStream_t = 0,
                     cudaLaunchAttribute* = 0, unsigned = 0) AS("list.of");
};
template <class... P, class... A> cudaError_t cudaLaunchKernelEx(
    const cudaLaunchConfig_t* config, void (*kernel)(P...), A&&... arguments) {
  kernel<<<config->gridDim, config->blockDim, config->dynamicSmemBytes>>>(arguments...);
  return cudaSuccess;
}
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
template <class T> cudaError_t cudaMemcpyToSymbol(
    const T& symbol, const void* source, size_t size, size_t offset = 0,
    cudaMemcpyKind kind = cudaMemcpyHostToDevice, cudaStream_t = 0) {
  return cudaMemcpy((char*)&symbol + offset, source, size, kind);
}
#define cudaMemcpyToSymbolAsync cudaMemcpyToSymbol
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
ANYWHERE inline int __ffsll(long long x) { return x ? __popcll(x ^ (x - 1ull)) : 0; }
ANYWHERE inline int __clzll(long long x) {
  unsigned long long bits = x;
  for (int by = 1; by < 64; by *= 2) bits |= bits >> by;
  return 64 - __popcll(bits);
}
ANYWHERE inline int __clz(int x) { return __clzll((unsigned)x) - 32; }
ANYWHERE inline unsigned __brev(unsigned x) {
  unsigned reversed = 0;
  for (int i = 0; i < 32; i++) reversed = reversed << 1 | (x >> i & 1);
  return reversed;
}
ANYWHERE inline unsigned __umulhi(unsigned a, unsigned b) { return (uint64_t)a * b >> 32; }
ANYWHERE inline int __float2int_rn(float x) { return rintf(x); }
ANYWHERE inline int __float2int_rz(float x) { return x; }
ANYWHERE inline float __int2float_rn(int x) { return x; }
ANYWHERE inline float __fadd_rn(float a, float b) { return a + b; }
ANYWHERE inline float __fdiv_rn(float a, float b) { return a / b; }
ANYWHERE inline float rsqrtf(float x) { return 1 / sqrtf(x); }
ANYWHERE inline float __fdividef(float a, float b) { return a / b; }
ANYWHERE inline float __fmul_rn(float a, float b) { return a * b; }
ANYWHERE inline float __half2float(half x) { return x; }
ANYWHERE inline half __float2half(float x) { return x; }
ANYWHERE inline half __float2half_rn(float x) { return x; }
ANYWHERE inline float __bfloat162float(__nv_bfloat16 x) { return x; }
ANYWHERE inline __nv_bfloat16 __float2bfloat16(float x) { return x; }
ANYWHERE inline int __float_as_int(float x) { return *(int*)&x; }
ANYWHERE inline float __int_as_float(int x) { return *(float*)&x; }
ANYWHERE inline unsigned __float_as_uint(float x) { return *(unsigned*)&x; }
ANYWHERE inline float __uint_as_float(unsigned x) { return *(float*)&x; }
template <class T> ANYWHERE T __ldg(const T* address) { return *address; }

// Threads run in lockstep, so every barrier has been reached already.
#define __syncthreads __barrier  // Clang has its own function of that name.
ANYWHERE void __barrier() AS("nothing");
ANYWHERE void __syncwarp(unsigned mask = 0xffffffff) AS("nothing");
ANYWHERE void __threadfence() AS("nothing");
ANYWHERE void __threadfence_system() AS("nothing");
ANYWHERE void __threadfence_block() AS("nothing");
ANYWHERE void cudaGridDependencySynchronize() AS("nothing");
ANYWHERE void cudaTriggerProgrammaticLaunchCompletion() AS("nothing");
ANYWHERE inline unsigned __thread_rank() {
  return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}
namespace cooperative_groups {
struct thread_block {
  OPAQUE
  ANYWHERE void sync() const AS("nothing");
  ANYWHERE unsigned size() const { return blockDim.x * blockDim.y * blockDim.z; }
  ANYWHERE unsigned thread_rank() const { return __thread_rank(); }
};
struct grid_group {
  OPAQUE
  ANYWHERE void sync() const AS("nothing");
  ANYWHERE uint64_t size() const {
    return (uint64_t)gridDim.x * gridDim.y * gridDim.z * blockDim.x * blockDim.y * blockDim.z;
  }
  ANYWHERE uint64_t thread_rank() const {
    uint64_t block = ((uint64_t)blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    return block * blockDim.x * blockDim.y * blockDim.z + __thread_rank();
  }
};
ANYWHERE grid_group this_grid() AS("list.empty");
ANYWHERE thread_block this_thread_block() AS("list.empty");
}  // namespace cooperative_groups

#define ATOMIC(name) template <class T> ANYWHERE T name(T* address, __remove_cv(T) value);
ATOMIC(atomicAdd) ATOMIC(atomicSub) ATOMIC(atomicMin) ATOMIC(atomicMax) ATOMIC(atomicExch)
ATOMIC(atomicAnd) ATOMIC(atomicOr) ATOMIC(atomicXor) ATOMIC(atomicInc) ATOMIC(atomicDec)
#undef ATOMIC
template <class T> ANYWHERE T atomicCAS(T* address, __remove_cv(T) expected, __remove_cv(T) value);

template <class T> ANYWHERE T __shfl_sync(unsigned mask, T value, int lane, int width = 32);
template <class T> ANYWHERE T __shfl_up_sync(unsigned mask, T value, unsigned by, int width = 32);
template <class T> ANYWHERE T __shfl_down_sync(unsigned mask, T value, unsigned by, int width = 32);
template <class T> ANYWHERE T __shfl_xor_sync(unsigned mask, T value, int bits, int width = 32);
ANYWHERE unsigned __ballot_sync(unsigned mask, int vote);
ANYWHERE inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
ANYWHERE inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }
ANYWHERE inline unsigned __activemask() { return __ballot_sync(0xffffffff, 1); }

// Over the running threads of a block: the sum, the sum up to this thread, and the extremes.
template <class T> ANYWHERE T __block_sum(T value);
template <class T> ANYWHERE T __block_running_sum(T value);
template <class T> ANYWHERE T __block_max(T value);
template <class T> ANYWHERE T __block_min(T value);
ANYWHERE inline int __syncthreads_count(int vote) { return __block_sum<int>(vote != 0); }
ANYWHERE inline int __syncthreads_or(int vote) { return __block_max<int>(vote != 0); }
ANYWHERE inline int __syncthreads_and(int vote) { return __block_min<int>(vote != 0); }

// In groups of SIZE threads: combine the values in order, and give each thread the result up to its
// own value. `before` gets the result without that value, and `total` the group's last result.
template <int SIZE, class T, class Operator>
ANYWHERE T __scan(T value, Operator combine, T* before, T* total) {
  static_assert(SIZE >= 32 || 32 % SIZE == 0, "a warp's size must be a power of 2 here");
  __shared__ T values[SIZE > 32 ? SIZE : 1024];
  const int rank = __thread_rank(), lane = rank % SIZE;
  values[rank] = value;
  for (int gap = 1; gap < SIZE; gap *= 2)
    if (lane >= gap) values[rank] = combine(values[rank - gap], values[rank]);
  if (before && lane) *before = values[rank - 1];
  if (total) *total = values[rank - lane + SIZE - 1];
  return values[rank];
}
// In groups of SIZE threads: combine the first `valid` values.
template <int SIZE, class T, class Operator>
ANYWHERE T __reduce(T value, Operator combine, int valid = SIZE) {
  __shared__ T values[SIZE > 32 ? SIZE : 1024];
  const int rank = __thread_rank(), lane = rank % SIZE;
  values[rank] = value;
  for (int gap = 1; gap < SIZE; gap *= 2)
    if (lane % (2 * gap) == 0 && lane + gap < SIZE && lane + gap < valid)
      values[rank] = combine(values[rank], values[rank + gap]);
  return values[rank - lane];
}

namespace cub {
enum BlockReduceAlgorithm {
  BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY, BLOCK_REDUCE_RAKING, BLOCK_REDUCE_WARP_REDUCTIONS
};
enum BlockScanAlgorithm { BLOCK_SCAN_RAKING, BLOCK_SCAN_RAKING_MEMOIZE, BLOCK_SCAN_WARP_SCANS };
template <class K, class V> struct KeyValuePair { K key; V value; };
#define OPERATOR(name, result) \
  struct name { template <class T> ANYWHERE T operator()(const T& a, const T& b) const { return result; } };
OPERATOR(Sum, a + b)
OPERATOR(Max, b > a ? b : a)
OPERATOR(Min, b < a ? b : a)
OPERATOR(ArgMax, b.value > a.value || (b.value == a.value && b.key < a.key) ? b : a)
OPERATOR(ArgMin, b.value < a.value || (b.value == a.value && b.key < a.key) ? b : a)
#undef OPERATOR

// CUB defines the result of a reduction only in the first thread. Here every thread gets it.
template <class T, int THREADS, BlockReduceAlgorithm = BLOCK_REDUCE_WARP_REDUCTIONS>
struct BlockReduce {
  OPAQUE
  struct TempStorage {};
  ANYWHERE BlockReduce() AS("list.empty");
  ANYWHERE BlockReduce(TempStorage&) AS("list.empty");
  ANYWHERE T Sum(T value) {
    if constexpr (__is_class(T)) return __reduce<THREADS>(value, cub::Sum());
    else return __block_sum(value);
  }
  ANYWHERE T Sum(T value, int valid) { return Sum(threadIdx.x < valid ? value : T()); }
  template <int N> ANYWHERE T Sum(T (&values)[N]) {
    T sum = values[0];
    for (int i = 1; i < N; i++) sum = sum + values[i];
    return Sum(sum);
  }
  template <class Operator> ANYWHERE T Reduce(T value, Operator combine) {
    if constexpr (__is_class(T)) return __reduce<THREADS>(value, combine);
    else if constexpr (__is_same(Operator, cub::Sum)) return __block_sum(value);
    else if constexpr (__is_same(Operator, cub::Max)) return __block_max(value);
    else if constexpr (__is_same(Operator, cub::Min)) return __block_min(value);
    else return __reduce<THREADS>(value, combine);
  }
  template <class Operator> ANYWHERE T Reduce(T value, Operator combine, int valid) {
    return __reduce<THREADS>(value, combine, valid);
  }
  template <int N, class Operator> ANYWHERE T Reduce(T (&values)[N], Operator combine) {
    T value = values[0];
    for (int i = 1; i < N; i++) value = combine(value, values[i]);
    return Reduce(value, combine);
  }
};

template <class T, int LANES = 32> struct WarpReduce {
  OPAQUE
  struct TempStorage {};
  ANYWHERE WarpReduce(TempStorage&) AS("list.empty");
  ANYWHERE T Sum(T value, int valid = LANES) { return Reduce(value, cub::Sum(), valid); }
  template <class Operator> ANYWHERE T Reduce(T value, Operator combine, int valid = LANES) {
    static_assert(32 % LANES == 0, "a warp's size must be a power of 2 here");
    return __reduce<LANES>(value, combine, valid);
  }
};

// The scans with an operator, which a warp and a block have in common.
#define SCANS(SIZE)                                                                            \
  template <class Operator> ANYWHERE void InclusiveScan(T value, T& out, Operator combine) {   \
    out = __scan<SIZE, T>(value, combine, nullptr, nullptr);                                   \
  }                                                                                            \
  template <class Operator>                                                                    \
  ANYWHERE void InclusiveScan(T value, T& out, Operator combine, T& total) {                   \
    out = __scan<SIZE, T>(value, combine, nullptr, &total);                                    \
  }                                                                                            \
  template <class Operator>                                                                    \
  ANYWHERE void ExclusiveScan(T value, T& out, T first, Operator combine, T& total) {          \
    __scan<SIZE, T>(value, combine, &out, &total);                                             \
    out = __thread_rank() % SIZE ? combine(first, out) : first;                                \
  }                                                                                            \
  template <class Operator>                                                                    \
  ANYWHERE void ExclusiveScan(T value, T& out, T first, Operator combine) {                    \
    __scan<SIZE, T>(value, combine, &out, nullptr);                                            \
    out = __thread_rank() % SIZE ? combine(first, out) : first;                                \
  }

template <class T, int LANES = 32> struct WarpScan {
  OPAQUE
  struct TempStorage {};
  ANYWHERE WarpScan(TempStorage&) AS("list.empty");
  SCANS(LANES)
  ANYWHERE void InclusiveSum(T value, T& sum) { InclusiveScan(value, sum, cub::Sum()); }
  ANYWHERE void InclusiveSum(T value, T& sum, T& total) { InclusiveScan(value, sum, cub::Sum(), total); }
  ANYWHERE void ExclusiveSum(T value, T& sum) { ExclusiveScan(value, sum, T(), cub::Sum()); }
  ANYWHERE void ExclusiveSum(T value, T& sum, T& total) { ExclusiveScan(value, sum, T(), cub::Sum(), total); }
};

template <class T, int THREADS, BlockScanAlgorithm = BLOCK_SCAN_RAKING>
struct BlockScan {
  OPAQUE
  struct TempStorage {};
  ANYWHERE BlockScan() AS("list.empty");
  ANYWHERE BlockScan(TempStorage&) AS("list.empty");
  SCANS(THREADS)
  ANYWHERE void InclusiveSum(T value, T& sum) { sum = __block_running_sum(value); }
  ANYWHERE void ExclusiveSum(T value, T& sum) {
    if constexpr (__is_integral(T)) sum = __block_running_sum(value) - value;
    else ExclusiveScan(value, sum, T(), cub::Sum());
  }
  template <int N> ANYWHERE void InclusiveSum(T (&values)[N], T (&sums)[N]) {
    T own = 0, before;
    for (int i = 0; i < N; i++) sums[i] = own += values[i];
    ExclusiveSum(own, before);
    for (int i = 0; i < N; i++) sums[i] += before;
  }
  template <int N> ANYWHERE void ExclusiveSum(T (&values)[N], T (&sums)[N]) {
    T own = 0, before;
    for (int i = 0; i < N; i++) { T value = values[i]; sums[i] = own; own += value; }
    ExclusiveSum(own, before);
    for (int i = 0; i < N; i++) sums[i] += before;
  }
#define WITH_TOTAL(name)                                                           \
  ANYWHERE void name(T value, T& sum, T& total) {                                  \
    name(value, sum);                                                              \
    total = __block_sum(value);                                                    \
  }                                                                                \
  template <int N> ANYWHERE void name(T (&values)[N], T (&sums)[N], T& total) {    \
    T all = BlockReduce<T, THREADS>().Sum(values);                                 \
    name(values, sums);                                                            \
    total = all;                                                                   \
  }
  WITH_TOTAL(InclusiveSum)
  WITH_TOTAL(ExclusiveSum)
#undef WITH_TOTAL
};
#undef SCANS

struct DeviceScan {
  // A call without storage only asks how much storage is needed.
  template <class In, class Out> static cudaError_t InclusiveSum(
      void* storage, size_t& size, In values, Out sums, int count, cudaStream_t = 0) {
    if (!storage) size = 1;
    else for (int i = 0; i < count; i++) sums[i] = i ? sums[i - 1] + values[i] : values[i];
    return cudaSuccess;
  }
  template <class In, class Out> static cudaError_t ExclusiveSum(
      void* storage, size_t& size, In* values, Out* sums, int count, cudaStream_t = 0) {
    if (!storage) size = 1;
    __remove_cv(In) sum = 0;
    for (int i = 0; storage && i < count; i++) { In value = values[i]; sums[i] = sum; sum += value; }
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
