// The part of C++'s standard library that operators use.
//
// A function without a body is implemented by the interpreter, under its own name or the one that
// AS gives. A function with a body is interpreted like any other. A class marked OPAQUE is a Python
// object there, and has no bytes in memory.

#define AS(name) __attribute__((annotate(name)))
#define OPAQUE char __opaque;
#define ANYWHERE __attribute__((host)) __attribute__((device))

typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef short int16_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned int uint32_t, uint;
typedef long int64_t, intptr_t, ptrdiff_t, ssize_t;
typedef unsigned long uint64_t, uintptr_t, size_t;

#define NULL __null
#define CHAR_BIT 8
#define EXIT_FAILURE 1
#define INT_MAX 2147483647
#define INT_MIN (-INT_MAX - 1)
#define UINT_MAX 4294967295U
#define INT8_MAX 127
#define INT8_MIN (-128)
#define UINT8_MAX 255
#define INT16_MAX 32767
#define INT16_MIN (-32768)
#define UINT16_MAX 65535
#define INT32_MAX INT_MAX
#define INT32_MIN INT_MIN
#define UINT32_MAX UINT_MAX
#define INT64_MAX 9223372036854775807L
#define INT64_MIN (-INT64_MAX - 1)
#define UINT64_MAX 18446744073709551615UL
#define LONG_MAX INT64_MAX
#define LONG_MIN INT64_MIN
#define SIZE_MAX UINT64_MAX
#define LLONG_MAX 9223372036854775807LL
#define LLONG_MIN (-LLONG_MAX - 1)
#define ULLONG_MAX 18446744073709551615ULL
#define FLT_MAX __FLT_MAX__
#define FLT_MIN __FLT_MIN__
#define FLT_EPSILON __FLT_EPSILON__
#define DBL_MAX __DBL_MAX__
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define offsetof __builtin_offsetof
#define __builtin_expect(value, likely) ((long)(value))
#define __builtin_popcount __popc
#define __builtin_popcountll __popcll
#define __builtin_clz __clz
#define __builtin_clzll __clzll
#define __builtin_ctz(x) (__ffs(x) - 1)

[[noreturn]] ANYWHERE void __throw(const char* message);
// Engines are built with NDEBUG, as Python's own flags define it.
#define assert(...) ((void)0)

ANYWHERE int printf(const char*, ...) AS("nothing");
inline void exit(int) { __throw("exit() ends the process"); }
char* getenv(const char* name);
int atoi(const char* text);
int strcmp(const char* a, const char* b);
ANYWHERE void* memcpy(void* target, const void* source, size_t size);
ANYWHERE void* memset(void* target, int byte, size_t size);

// An integer counts as a double.
template <bool> struct __if_true;
template <> struct __if_true<true> { typedef double type; };
#define IF(condition) typename __if_true<condition>::type

#define UNARY(name)                                                        \
  ANYWHERE float name(float) AS(#name);                                    \
  ANYWHERE double name(double) AS(#name);                                  \
  template <class T> ANYWHERE IF(__is_integral(T)) name(T) AS(#name);      \
  ANYWHERE float name##f(float) AS(#name);                                 \
  namespace std { using ::name, ::name##f; }
UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p) UNARY(sqrt)
UNARY(tanh) UNARY(sin) UNARY(cos)
UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(round) UNARY(trunc) UNARY(fabs)
#undef UNARY
#define BINARY(name)                                                                    \
  ANYWHERE float name(float, float) AS(#name);                                          \
  template <class A, class B>                                                           \
  ANYWHERE IF(__is_arithmetic(A) && __is_arithmetic(B)) name(A, B) AS(#name);           \
  ANYWHERE float name##f(float, float) AS(#name);                                       \
  namespace std { using ::name, ::name##f; }
BINARY(pow) BINARY(fmin) BINARY(fmax) BINARY(fmod) BINARY(copysign)
#undef BINARY
#undef IF
template <class T> ANYWHERE AS("fabs") auto abs(T x) -> decltype(+x);
ANYWHERE long labs(long) AS("fabs");
ANYWHERE long long llabs(long long) AS("fabs");
template <class T> ANYWHERE bool isnan(T x) { return x != x; }
template <class T> ANYWHERE bool isinf(T x) { return x == INFINITY || x == -INFINITY; }
template <class T> ANYWHERE bool isfinite(T x) { return !isnan(x) && !isinf(x); }

namespace std {
using ::int8_t, ::uint8_t, ::int16_t, ::uint16_t, ::int32_t, ::uint32_t, ::int64_t, ::uint64_t;
using ::size_t, ::ptrdiff_t, ::uintptr_t;
using ::printf, ::exit, ::getenv, ::atoi, ::strcmp, ::memcpy, ::memset;
using ::abs, ::isnan, ::isinf, ::isfinite;
typedef decltype(nullptr) nullptr_t;

// These return a copy, as a variable whose address is taken is slow. The parser refuses to
// bind a reference variable to the result.
#define CHOICE(...) template <__VA_ARGS__> ANYWHERE AS("copy of a reference") constexpr T
CHOICE(class T) min(T a, T b) { return b < a ? b : a; }
CHOICE(class T) max(T a, T b) { return a < b ? b : a; }
CHOICE(class T, class Less) min(T a, T b, Less less) { return less(b, a) ? b : a; }
CHOICE(class T, class Less) max(T a, T b, Less less) { return less(a, b) ? b : a; }
CHOICE(class T) clamp(T x, T low, T high) { return x < low ? low : high < x ? high : x; }
#undef CHOICE
// A list in braces is taken as an array, since each thread can have its own array.
template <class T, size_t N> ANYWHERE constexpr T min(const T (&values)[N]) {
  T best = values[0];
  for (const T& value : values) if (value < best) best = value;
  return best;
}
template <class T, size_t N> ANYWHERE constexpr T max(const T (&values)[N]) {
  T best = values[0];
  for (const T& value : values) if (best < value) best = value;
  return best;
}
template <class T> ANYWHERE constexpr T gcd(T a, T b) { return b ? gcd<T>(b, a % b) : a < 0 ? -a : a; }
template <class A, class B> ANYWHERE constexpr auto gcd(A a, B b) { return gcd<decltype(a + b)>(a, b); }
template <class T> ANYWHERE void swap(T& a, T& b) { T old = a; a = b; b = old; }

template <class T, T v> struct integral_constant { static constexpr T value = v; };
template <class A, class B> struct is_same { static constexpr bool value = __is_same(A, B); };
template <class A, class B> constexpr bool is_same_v = __is_same(A, B);
typedef integral_constant<bool, true> true_type;
typedef integral_constant<bool, false> false_type;
#define TRAIT(name)                                                              \
  template <class T> struct name { static constexpr bool value = __##name(T); }; \
  template <class T> constexpr bool name##_v = __##name(T);
TRAIT(is_integral) TRAIT(is_signed) TRAIT(is_unsigned) TRAIT(is_pointer) TRAIT(is_enum)
#undef TRAIT
// The 16-bit floats are classes in CUDA, so they do not count.
template <class T> constexpr bool is_floating_point_v =
    __is_same(__remove_cv(T), float) || __is_same(__remove_cv(T), double);
template <class T> struct is_floating_point { static constexpr bool value = is_floating_point_v<T>; };
template <class T> using decay_t = __decay(T);
template <class T> using remove_cv_t = __remove_cv(T);
template <class T> using remove_const_t = __remove_const(T);
template <class T> using remove_reference_t = __remove_reference_t(T);
template <class T> using remove_pointer_t = __remove_pointer(T);
template <bool, class A, class B> struct conditional { typedef A type; };
template <class A, class B> struct conditional<false, A, B> { typedef B type; };
template <bool c, class A, class B> using conditional_t = typename conditional<c, A, B>::type;
template <bool, class T = void> struct enable_if {};
template <class T> struct enable_if<true, T> { typedef T type; };
template <bool c, class T = void> using enable_if_t = typename enable_if<c, T>::type;
template <class T> ANYWHERE T&& forward(__remove_reference_t(T)& x) { return static_cast<T&&>(x); }
template <class T> ANYWHERE remove_reference_t<T>&& move(T&& x) {
  return static_cast<remove_reference_t<T>&&>(x);
}

template <class T> struct numeric_limits;
#define LIMITS(T, least, smallest, most)                              \
  template <> struct numeric_limits<T> {                              \
    static ANYWHERE constexpr T lowest() { return least; }            \
    static ANYWHERE constexpr T min() { return smallest; }            \
    static ANYWHERE constexpr T max() { return most; }                \
    static ANYWHERE constexpr T infinity() { return (T)0.5 ? (T)INFINITY : (T)0; } \
  };
LIMITS(int8_t, INT8_MIN, INT8_MIN, INT8_MAX)
LIMITS(uint8_t, 0, 0, UINT8_MAX)
LIMITS(int16_t, INT16_MIN, INT16_MIN, INT16_MAX)
LIMITS(uint16_t, 0, 0, UINT16_MAX)
LIMITS(long long, LLONG_MIN, LLONG_MIN, LLONG_MAX)
LIMITS(unsigned long long, 0, 0, ULLONG_MAX)
LIMITS(int, INT_MIN, INT_MIN, INT_MAX)
LIMITS(unsigned, 0, 0, UINT_MAX)
LIMITS(long, INT64_MIN, INT64_MIN, INT64_MAX)
LIMITS(unsigned long, 0, 0, UINT64_MAX)
LIMITS(float, -FLT_MAX, FLT_MIN, FLT_MAX)
LIMITS(double, -DBL_MAX, __DBL_MIN__, DBL_MAX)
LIMITS(_Float16, -65504.f, 6.103515625e-5f, 65504.f)
LIMITS(__bf16, -3.38953139e38f, FLT_MIN, 3.38953139e38f)
#undef LIMITS

template <class A, class B> struct pair {
  A first;
  B second;
  ANYWHERE constexpr pair() : first(), second() {}
  ANYWHERE constexpr pair(A a, B b) : first(a), second(b) {}
  template <class C, class D>
  ANYWHERE constexpr pair(const pair<C, D>& other) : first(other.first), second(other.second) {}
};
template <class A, class B> ANYWHERE constexpr pair<A, B> make_pair(A a, B b) { return {a, b}; }

template <class T, size_t N> struct array {
  T __elements[N];
  ANYWHERE constexpr T& operator[](size_t index) { return __elements[index]; }
  ANYWHERE constexpr const T& operator[](size_t index) const { return __elements[index]; }
  ANYWHERE constexpr T* data() { return __elements; }
  ANYWHERE constexpr size_t size() const { return N; }
};

// This lets a range-based `for` go over a container. Any other use of an iterator is refused.
#define ITERABLE(T) T* begin() const; T* end() const;

// Clang requires exactly these fields.
template <class T> struct initializer_list { const T* __opaque; size_t length; ITERABLE(const T) };

template <class T> struct vector {
  OPAQUE
  vector() AS("list.empty");
  vector(initializer_list<T>) AS("copy");
  explicit vector(size_t count, T value = T()) AS("list.filled");
  T& operator[](size_t) const AS("item");
  T& at(size_t) const AS("item");
  ITERABLE(T)
  T& front() const AS("item.first");
  T& back() const AS("item.last");
  size_t size() const AS("list.size");
  bool empty() const { return size() == 0; }
  void push_back(T) AS("list.append");
  void emplace_back(T) AS("list.append");
  void reserve(size_t) AS("nothing");
};
template <class T> bool operator==(const vector<T>&, const vector<T>&) AS("equal");
template <class T> bool operator!=(const vector<T>& a, const vector<T>& b) { return !(a == b); }

struct string {
  OPAQUE
  string() AS("list.empty");
  string(const char*) AS("string.read");
  ITERABLE(char)
  const char* c_str() const AS("string.address");
  char& operator[](size_t) const AS("item");
  size_t size() const AS("list.size");
  size_t length() const AS("list.size");
  bool empty() const { return size() == 0; }
};
string operator+(const string&, const string&) AS("list.join");
bool operator==(const string&, const string&) AS("equal");
inline bool operator!=(const string& a, const string& b) { return !(a == b); }
int stoi(const string&) AS("string.number");
long stol(const string&) AS("string.number");
unsigned long stoul(const string&) AS("string.number");

// What is printed is dropped.
struct ostream {};
template <class T> ostream& operator<<(ostream& stream, const T&) { return stream; }
static ostream cout, cerr;
constexpr char endl = '\n';

struct exception { virtual const char* what() const noexcept; };
struct runtime_error { runtime_error(const string&); };
struct invalid_argument { invalid_argument(const string&); };
}  // namespace std
