// The part of Paddle's interface for custom operators that they use. standard.h explains the markers.

#define PADDLE_WITH_CUDA 1
#define PADDLE_DEV 1
#define HOSTDEVICE ANYWHERE

// A message is kept as it is written, and its arguments are not evaluated.
#define PD_THROW(...) __throw(#__VA_ARGS__)
#define PADDLE_THROW(...) __throw(#__VA_ARGS__)
#define PD_CHECK(condition, ...) do { if (!(condition)) __throw(#condition " does not hold"); } while (0)
#define PADDLE_ENFORCE(condition, ...) PD_CHECK(condition)
#define PADDLE_ENFORCE_EQ(a, b, ...) PD_CHECK((a) == (b))
#define PADDLE_ENFORCE_NE(a, b, ...) PD_CHECK((a) != (b))
#define PADDLE_ENFORCE_LT(a, b, ...) PD_CHECK((a) < (b))
#define PADDLE_ENFORCE_LE(a, b, ...) PD_CHECK((a) <= (b))
#define PADDLE_ENFORCE_GT(a, b, ...) PD_CHECK((a) > (b))
#define PADDLE_ENFORCE_GE(a, b, ...) PD_CHECK((a) >= (b))
#define PADDLE_ENFORCE_NOT_NULL(a, ...) PD_CHECK((a) != nullptr)
#define PADDLE_ENFORCE_GPU_SUCCESS(call) PD_CHECK((call) == cudaSuccess)
#define LOG(level) std::cerr
#define VLOG(level) std::cerr

namespace phi {
// The interpreter's `DTYPES` has the same order.
enum class DataType {
  BOOL, INT8, UINT8, INT16, INT32, INT64, FLOAT16, BFLOAT16, FLOAT32, FLOAT64, FLOAT8_E4M3FN, UNDEFINED
};
namespace dtype {
typedef half float16;
typedef __nv_bfloat16 bfloat16;
typedef __nv_fp8_e4m3 float8_e4m3fn;
}  // namespace dtype
using dtype::float16, dtype::bfloat16, dtype::float8_e4m3fn;

// The host and the device share one memory, so a place is only a label. An argument's is the GPU.
enum class AllocationType { UNDEFINED, CPU, GPU, GPUPINNED };
struct Place {
  OPAQUE
  AllocationType __type;
  Place(AllocationType = AllocationType::UNDEFINED) AS("list.of");
  AllocationType GetType() const { return __type; }
  int GetDeviceId() const { return 0; }
  bool operator==(const Place& other) const { return __type == other.__type; }
  bool operator!=(const Place& other) const { return __type != other.__type; }
};
// These are classes in Paddle. The parameter is ours, and is the whole content of the place.
Place CPUPlace(AllocationType = AllocationType::CPU) AS("list.of");
Place GPUPlace(AllocationType = AllocationType::GPU) AS("list.of");
Place GPUPinnedPlace(AllocationType = AllocationType::GPUPINNED) AS("list.of");
inline Place GPUPlace(int device) { return GPUPlace(); }

struct Tensor;
struct DDim {
  OPAQUE
  DDim(std::initializer_list<int64_t>) AS("copy");
  int64_t& operator[](int) const AS("item");
  int64_t& at(int) const AS("item");
  int size() const AS("list.size");
};
bool operator==(const DDim&, const DDim&) AS("equal");
inline bool operator!=(const DDim& a, const DDim& b) { return !(a == b); }
DDim make_ddim(const std::vector<int64_t>&) AS("copy");
std::vector<int64_t> vectorize(const DDim&) AS("copy");

// The ways to give a shape.
struct IntArray {
  OPAQUE
  IntArray(std::initializer_list<int64_t>) AS("copy");
  IntArray(const std::vector<int64_t>&) AS("copy");
  IntArray(const std::vector<int32_t>&) AS("copy");
  IntArray(const DDim&) AS("copy");
  IntArray(const Tensor&) AS("tensor.as_shape");
};

// The text of an error is not formatted.
namespace errors {
#define ERROR(name) template <class... A> const char* name(const char* text, A&&...) { return text; }
ERROR(InvalidArgument) ERROR(OutOfRange) ERROR(PreconditionNotMet) ERROR(Unimplemented)
ERROR(Unavailable) ERROR(NotFound) ERROR(Fatal) ERROR(External)
#undef ERROR
}  // namespace errors

size_t SizeOf(DataType);

struct Allocator { Allocator* get() const AS("nothing"); };
struct DenseTensor {
  OPAQUE
  DenseTensor() AS("tensor.undefined");
  void Resize(const DDim&) AS("tensor.resize");
  void AllocateFrom(Allocator*, DataType, size_t) AS("tensor.allocate");
  int64_t numel() const AS("tensor.size");
};

struct Tensor {
  OPAQUE
  explicit Tensor(const DenseTensor&) AS("copy");
  Tensor() AS("tensor.undefined");
  std::vector<int64_t> shape() const AS("tensor.shape");
  DDim dims() const AS("tensor.shape");
  int64_t numel() const AS("tensor.size");
  int64_t size() const AS("tensor.size");
  DataType dtype() const AS("tensor.dtype");
  DataType type() const AS("tensor.dtype");
  Place place() const AS("tensor.place");
  cudaStream_t stream() const AS("nothing");
  bool is_gpu() const { return place() == GPUPlace(); }
  bool is_cpu() const { return place() == CPUPlace(); }
  bool is_gpu_pinned() const { return place() == GPUPinnedPlace(); }
  bool defined() const AS("tensor.initialized");
  bool initialized() const AS("tensor.initialized");
  bool is_initialized() const AS("tensor.initialized");
  template <class T> const T* data() const AS("tensor.data");
  template <class T> T* data() AS("tensor.data");
  void* data() const AS("tensor.data");
  Tensor slice(int64_t begin, int64_t end) const AS("tensor.slice");
  Tensor copy_to(const Place&, bool blocking) const AS("tensor.clone");
  void copy_(const Tensor& source, const Place&, bool blocking) AS("tensor.copy_from");
};

namespace backends::gpu {
struct CUDAGraph { static bool IsThisThreadCapturing() { return false; } };
inline int GetCurrentDeviceId() { return 0; }
inline int GetGPUComputeCapability(int) { return 90; }
}  // namespace backends::gpu
}  // namespace phi

namespace common { using phi::DDim, phi::make_ddim, phi::vectorize; namespace errors = phi::errors; }
// A dense tensor already shares its memory with its copies.
namespace std { template <class T> T make_shared(const T& tensor) { return tensor; } }

namespace paddle {
using phi::DataType, phi::Tensor, phi::Place, phi::CPUPlace, phi::GPUPlace, phi::GPUPinnedPlace;
using phi::float16, phi::bfloat16, phi::float8_e4m3fn, phi::IntArray, phi::SizeOf, phi::AllocationType;

template <class T> struct optional {
  OPAQUE
  optional() AS("list.empty");
  optional(const T&) AS("list.of");
  explicit operator bool() const AS("list.size");
  bool is_initialized() const AS("list.size");
  T& get() const AS("item.first");
  T& operator*() const AS("item.first");
  T* operator->() const { return &get(); }
  T* get_ptr() const { return *this ? &get() : nullptr; }
};

phi::Allocator* GetAllocator(const Place&) AS("nothing");
namespace memory::allocation {
struct AllocatorFacade {
  static AllocatorFacade Instance();
  phi::Allocator GetAllocator(const Place&);
};
}  // namespace memory::allocation

#define DTYPE_AND_PLACE DataType dtype = DataType::FLOAT32, const Place& place = CPUPlace()
Tensor empty(const IntArray& shape, DTYPE_AND_PLACE) AS("tensor.empty");
template <class T> Tensor full(const IntArray& shape, T value, DTYPE_AND_PLACE) AS("tensor.full");
inline Tensor zeros(const IntArray& shape, DTYPE_AND_PLACE) { return full(shape, 0, dtype, place); }
inline Tensor ones(const IntArray& shape, DTYPE_AND_PLACE) { return full(shape, 1, dtype, place); }
#undef DTYPE_AND_PLACE

#define DTYPE_AND_PLACE DataType dtype = DataType::UNDEFINED, const Place& place = Place()
#define OR_THOSE_OF(x) dtype == DataType::UNDEFINED ? x.dtype() : dtype, place == Place() ? x.place() : place
inline Tensor empty_like(const Tensor& x, DTYPE_AND_PLACE) { return empty(x.shape(), OR_THOSE_OF(x)); }
inline Tensor zeros_like(const Tensor& x, DTYPE_AND_PLACE) { return zeros(x.shape(), OR_THOSE_OF(x)); }
inline Tensor ones_like(const Tensor& x, DTYPE_AND_PLACE) { return ones(x.shape(), OR_THOSE_OF(x)); }
template <class T> Tensor full_like(const Tensor& x, T value, DTYPE_AND_PLACE) {
  return full(x.shape(), value, OR_THOSE_OF(x));
}
#undef DTYPE_AND_PLACE
#undef OR_THOSE_OF

namespace experimental {
using paddle::empty, paddle::full, paddle::zeros, paddle::ones;
using paddle::empty_like, paddle::full_like, paddle::zeros_like, paddle::ones_like;
}  // namespace experimental
}  // namespace paddle

// A registration is read as text, so here it only has to be valid C++.
#define PD_BUILD_OP(name) static auto __operator_##name = __registration()
#define PD_KERNEL(...) 0
#define PD_INFER_SHAPE(...) 0
#define PD_INFER_DTYPE(...) 0
namespace paddle { const char* Optional(const char*); const char* Vec(const char*); }
struct __registration {
  __registration& Inputs(std::vector<const char*>);
  __registration& Outputs(std::vector<const char*>);
  __registration& Attrs(std::vector<const char*>);
  __registration& SetInplaceMap(std::vector<std::vector<const char*>>);
  __registration& SetKernelFn(int);
  __registration& SetInferShapeFn(int);
  __registration& SetInferDtypeFn(int);
};
