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
#define INT32_MAX INT_MAX
#define INT32_MIN INT_MIN
#define UINT32_MAX UINT_MAX
#define INT64_MAX 9223372036854775807L
#define INT64_MIN (-INT64_MAX - 1)
#define UINT64_MAX 18446744073709551615UL
#define LONG_MAX INT64_MAX
#define LLONG_MAX 9223372036854775807LL
#define FLT_MAX __FLT_MAX__
#define FLT_MIN __FLT_MIN__
#define FLT_EPSILON __FLT_EPSILON__
#define DBL_MAX __DBL_MAX__
#define INFINITY (__infinity())
#define NAN (__infinity() - __infinity())

ANYWHERE float __infinity();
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

#define UNARY(name)                        \
  ANYWHERE float name(float) AS(#name);    \
  ANYWHERE double name(double) AS(#name);  \
  ANYWHERE double name(int) AS(#name);     \
  ANYWHERE float name##f(float) AS(#name);
UNARY(exp) UNARY(exp2) UNARY(log) UNARY(log2) UNARY(sqrt) UNARY(tanh) UNARY(sin) UNARY(cos)
UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(trunc) UNARY(fabs)
#undef UNARY
#define BINARY(name)                               \
  ANYWHERE float name(float, float) AS(#name);     \
  ANYWHERE double name(double, double) AS(#name);  \
  ANYWHERE float name##f(float, float) AS(#name);
BINARY(pow) BINARY(fmin) BINARY(fmax) BINARY(fmod)
#undef BINARY
template <class T> ANYWHERE T abs(T) AS("fabs");
template <class T> ANYWHERE bool isnan(T x) { return x != x; }
template <class T> ANYWHERE bool isinf(T x) { return x == INFINITY || x == -INFINITY; }
template <class T> ANYWHERE bool isfinite(T x) { return !isnan(x) && !isinf(x); }

namespace std {
using ::int8_t, ::uint8_t, ::int16_t, ::uint16_t, ::int32_t, ::uint32_t, ::int64_t, ::uint64_t;
using ::size_t, ::ptrdiff_t, ::uintptr_t;
using ::printf, ::exit, ::getenv, ::atoi, ::strcmp, ::memcpy, ::memset;
using ::exp, ::log, ::log2, ::sqrt, ::floor, ::ceil, ::fabs, ::pow, ::abs, ::isnan, ::isinf;
typedef decltype(nullptr) nullptr_t;

template <class T> ANYWHERE constexpr T min(T a, T b) { return b < a ? b : a; }
template <class T> ANYWHERE constexpr T max(T a, T b) { return a < b ? b : a; }
template <class T> ANYWHERE constexpr T gcd(T a, T b) { return b == 0 ? a : gcd<T>(b, a % b); }
template <class A, class B> ANYWHERE constexpr auto gcd(A a, B b) { return gcd<decltype(a + b)>(a, b); }
template <class T> ANYWHERE void swap(T& a, T& b) { T old = a; a = b; b = old; }

template <class T, T v> struct integral_constant { static constexpr T value = v; };
template <class A, class B> struct is_same { static constexpr bool value = __is_same(A, B); };
template <class A, class B> constexpr bool is_same_v = __is_same(A, B);
template <bool, class A, class B> struct conditional { typedef A type; };
template <class A, class B> struct conditional<false, A, B> { typedef B type; };
template <bool c, class A, class B> using conditional_t = typename conditional<c, A, B>::type;
template <bool, class T = void> struct enable_if {};
template <class T> struct enable_if<true, T> { typedef T type; };
template <bool c, class T = void> using enable_if_t = typename enable_if<c, T>::type;
template <class T> ANYWHERE T&& forward(__remove_reference_t(T)& x) { return static_cast<T&&>(x); }
template <class T> ANYWHERE T&& move(T& x) { return static_cast<T&&>(x); }

template <class T> struct numeric_limits;
#define LIMITS(T, least, smallest, most)                              \
  template <> struct numeric_limits<T> {                              \
    static ANYWHERE constexpr T lowest() { return least; }            \
    static ANYWHERE constexpr T min() { return smallest; }            \
    static ANYWHERE constexpr T max() { return most; }                \
    static ANYWHERE T infinity() { return (T)0.5 ? (T)INFINITY : (T)0; } \
  };
LIMITS(int, INT_MIN, INT_MIN, INT_MAX)
LIMITS(unsigned, 0, 0, UINT_MAX)
LIMITS(long, INT64_MIN, INT64_MIN, INT64_MAX)
LIMITS(unsigned long, 0, 0, UINT64_MAX)
LIMITS(float, -FLT_MAX, FLT_MIN, FLT_MAX)
LIMITS(double, -DBL_MAX, __DBL_MIN__, DBL_MAX)
LIMITS(_Float16, -65504.f, 6.103515625e-5f, 65504.f)
LIMITS(__bf16, -3.38953139e38f, FLT_MIN, 3.38953139e38f)
#undef LIMITS

// Clang requires exactly these members.
template <class T> class initializer_list { const T* __opaque; size_t length; };

template <class T> struct vector {
  OPAQUE
  vector() AS("list.empty");
  vector(initializer_list<T>) AS("copy");
  explicit vector(size_t count, T value = T()) AS("list.filled");
  T& operator[](size_t) const AS("item");
  T& at(size_t) const AS("item");
  T& back() const { return (*this)[size() - 1]; }
  size_t size() const AS("list.size");
  bool empty() const { return size() == 0; }
  void push_back(T) AS("list.append");
  void emplace_back(T) AS("list.append");
};

struct string {
  OPAQUE
  string() AS("list.empty");
  string(const char*) AS("string.read");
  const char* c_str() const AS("string.address");
  char& operator[](size_t) const AS("item");
  size_t size() const AS("list.size");
  size_t length() const AS("list.size");
  bool empty() const { return size() == 0; }
};
string operator+(const string&, const string&) AS("list.join");
bool operator==(const string&, const string&) AS("equal");
inline bool operator!=(const string& a, const string& b) { return !(a == b); }
inline int stoi(const string& text) { return atoi(text.c_str()); }
inline long stol(const string& text) { return stoi(text); }
inline size_t stoul(const string& text) { return stoi(text); }

// What is printed is dropped.
struct ostream {};
template <class T> ostream& operator<<(ostream& stream, const T&) { return stream; }
static ostream cout, cerr;
constexpr char endl = '\n';

struct exception { virtual const char* what() const noexcept; };
struct runtime_error { runtime_error(const string&); };
struct invalid_argument { invalid_argument(const string&); };
}  // namespace std
