// Functions of one small number, which a C++ compiler and the interpreter must agree on. A CASE is
// also run with a thread for each number. A HOST_CASE is not, as it has state or containers.

#define BOTH __host__ __device__
#define CASE(name) BOTH long name(int n)
#define HOST_CASE(name) long name(int n)

struct Point { int x, y; };
BOTH long digits(Point p) { return p.x * 1000 + p.y; }

// Jumps

CASE(goto_out_of_loops) {
  long total = 1;
  for (int i = 0; i < 4; i++) {
    for (int j = 0; j < 3; j++) {
      if (i + j == n % 7) goto done;
      if (j == n % 4) goto next;
      if (n == 6 && i == 2) return -total;
      total += i * j + 1;
    }
    total *= 2;
  next:
    total += 3;
  }
  total += 1000;
done:
  return total * 10 + n;
}

// Numbers

CASE(unsigned_64_bit_constants) {
  const unsigned long top = 0x8000000000000001UL;
  unsigned long all = ~0UL;
  return (top > n) + 2 * (all / (n + 2) > 5) + (long)(top >> (n + 1)) + (long)((double)top / 1e18);
}
CASE(unsigned_64_bit_cases) {
  switch (~0UL - n) {
    case 0xFFFFFFFFFFFFFFFEUL: return 1;
    case 0xFFFFFFFFFFFFFFFDUL: return 2;
    case 3: return 3;
  }
  return 0;
}
enum Colour { RED = -2, GREEN, BLUE = 7 };
enum class Small : unsigned char { LOW = 1, HIGH = 200 };
enum Wide : unsigned long { TOP = 1UL << 63 };
CASE(enumerations) {
  Colour colour = n % 2 ? GREEN : BLUE;
  Small small = static_cast<Small>(n * 40);
  return colour * 1000 + (int)small + (small > Small::HIGH) + (TOP >> (n + 50)) + (colour < 0u);
}
CASE(compound_assignments_compute_in_the_common_type) {
  int a = n; a *= 1.5; a /= 0.25f;
  unsigned char b = 250; b += n; b /= -1;
  int c = -n; c /= 2u;
  bool d = n % 2; d += 2; d &= n;
  short e = -n; e >>= 1L;
  return a + 3L * b + 5L * c + 7 * d + 11 * e;
}
CASE(pointers_as_conditions) {
  int value = 4;
  int* pointer = n % 3 ? &value : nullptr;
  bool is_set = pointer;
  return (pointer ? *pointer : -1) + 10 * !pointer + 100 * is_set + 1000 * (pointer && *pointer);
}
CASE(casts_to_references_read_the_same_bytes) {
  float x = n + 0.5f;
  int bits = (int&)x;
  reinterpret_cast<unsigned&>(x) += 1 << 23;
  Point p{n, 2};
  return bits + (long)x + (const long&)p + reinterpret_cast<int&>(p);
}
CASE(operands_that_are_not_evaluated) {
  int count = n;
  const int five = (count++, 5);
  long size = sizeof(count++) + noexcept(count++);
  decltype(count++) other = 2;
  return five + 10 * count + 1000 * size + other;
}
template <int N> struct Holder { typedef int type; int values[N]; };
CASE(hidden_constants) {
  typedef int* Pointer;
  return n + offsetof(Holder<4>, values[3]) + Holder<7>::type() + (long)float() + !Pointer();
}
CASE(assignments_name_their_targets) {
  int a = n, b = 0, values[3] = {}, i = 0;
  ++(++a);
  (b = 5) += a;
  (values[i++] += 2) *= 3;
  (n % 2 ? a : b) += 100;
  (i++, a)++;
  return a + 1000 * b + 1000000L * (values[0] + i);
}

// References

BOTH int read_after_write(const int& read, int& written) { written += 100; return read; }
BOTH int& larger(int& a, int& b) { return a > b ? a : b; }
CASE(references_to_variables) {
  int a = n, b = 5;
  const int &same = a, &bumped = ++b, &either = n % 2 ? a : b, &braced{a};
  larger(a, b) += 20;
  long first = same + 100 * bumped + 10000 * either + braced;
  return first + 1000000L * read_after_write(a, a);
}
CASE(references_to_temporaries) {
  int a = n;
  long wide = n;
  const int &cast = (int)a, &plus = +a, &mixed = n ? a : 0;
  const long long& other_type = wide;
  int&& owned = a + 1;
  a += 50, wide += 50, owned++;
  return cast + plus + mixed + other_type + 100 * owned + 10000L * read_after_write(int(a), a);
}

// Arrays and strings

BOTH int walk(int values[], int count, const int rows[][2]) {
  auto start = values;
  int** address = &values;
  if (!values) return -1;
  values += count;
  values--;
  ++*address;
  start++;
  return values[0] * 100 + (values - start) + rows[1][1] + sizeof(values);
}
CASE(parameters_that_look_like_arrays) {
  int values[6] = {1, 2, 3, 4, 5, 6}, rows[2][2] = {{n, n}, {n, 7 * n}};
  return walk(n == 4 ? nullptr : values, n % 5, rows);
}
CASE(arrays_from_strings) {
  char text[8] = "a\n\xfe", exact[] = {"bc"};
  text[0] += n;
  text[6] += 1;
  return text[0] + text[1] + text[2] + text[6] + text[7] + exact[n % 3] + "xyz\377"[n % 5];
}
CASE(braces_that_are_left_out) {
  struct Line { Point ends[2]; int width; };
  int rows[2][3] = {1, 2, 3, n};
  Point point{8, 9};
  Line line = {1, n, 3, 4, 5}, other = {point, {n}}, zero = {0};
  return rows[1][0] + rows[1][2] + digits(line.ends[0]) + line.width + digits(other.ends[0]) +
         zero.ends[1].y;
}
CASE(loops_over_arrays) {
  int values[4] = {n, 2, 3, 4}, rows[2][2] = {{1, 2}, {3, n}};
  Point points[2] = {{1, n}, {2, 3}};
  long sum = 0;
  for (int& value : values) value *= 2;
  for (long value : values) {
    if (value == 4) continue;
    if (value == n) break;
    sum = sum * 10 + value;
  }
  for (const auto& row : rows) for (int value : row) sum += value;
  for (Point point : points) point.x = 9;
  for (const auto& [x, y] : points) sum += x * y;
  return sum;
}

// Structs

struct Defaults { int a = 3, b = a + 1; int c; int d{b * 2}; Holder<2> holder; };
#define DEFINE_STRUCT(name) struct name { int a = 5; int b[2]; };
DEFINE_STRUCT(FromMacro)
CASE(default_member_values) {
  Defaults plain, given{n}, several[3] = {{n, 1}};
  FromMacro macro;
  return plain.d + 10 * given.d + 1000 * (several[0].d + several[2].d) + given.c + macro.a +
         given.holder.values[1];
}
BOTH int bump(int* count) { return ++*count; }
struct Counted { int* count; int value = bump(count); };
CASE(a_given_value_replaces_the_default) {
  int count = n;
  Counted given{&count, 7}, left_out{&count};
  return count * 100 + given.value + left_out.value;
}
CASE(named_fields) {
  struct Box { Point low, high; int depth = 9; };
  Point point{.y = n};
  Box box{.high = point};
  return digits(point) + digits(box.low) + 7 * digits(box.high) + box.depth;
}
#define ZERO_OF(T) T()
template <class T> BOTH T zero() { return ZERO_OF(T); }
CASE(values_that_are_cleared) {
  Point a = Point(), b{}, c = zero<Point>(), d = {};
  return n + digits(a) + digits(b) + digits(c) + digits(d) + zero<int>() + zero<Defaults>().c;
}
struct Seven { int value; BOTH Seven() : value(7) {} BOTH Seven(int v) : value(v * 2) {} };
struct Built {
  int first, second = first + 1, third;
  Seven given, left_out, many[2];
  BOTH Built(int n) : third(second * 2), given(n), first(n) { first += 100; }
};
CASE(constructors) {
  Built built(n);
  Seven array[3] = {Seven(n)}, defaults[2];
  return built.first + 1000 * built.third + built.given.value + built.left_out.value +
         built.many[1].value + array[0].value + array[2].value + defaults[1].value;
}
struct Cursor { int value, *at; BOTH Cursor(int n) : value(n), at(&value) {} };
struct Editor { Cursor cursor; BOTH Editor(int n) : cursor(n) {} };
HOST_CASE(a_struct_is_made_where_it_stays) {
  static Cursor lasting(1);
  Editor editor(n);
  Cursor array[1] = {Cursor(n)};
  lasting.value++, editor.cursor.value += 5, array[0].value += 7;
  return *lasting.at + 100 * *editor.cursor.at + 10000 * *array[0].at;
}
struct Overlay {
  long tag;
  union { int whole; struct { short low, high; }; };
  struct { int last; };
  BOTH int own_high() const { return high + last; }
};
CASE(anonymous_members) {
  Overlay overlay{};
  Overlay* pointer = &overlay;
  overlay.whole = n * 70000;
  pointer->last = 3;
  return overlay.tag + overlay.low + 7 * pointer->high + 100 * overlay.own_high();
}
CASE(unions) {
  union Bits { unsigned whole; unsigned char bytes[4]; float real; };
  Bits first{0x01020300u + n}, named{.real = 1.0f * n};
  return first.bytes[0] + 100 * first.bytes[3] + named.whole;
}
BOTH Point choose(Point p, int n) {
  p.x++;
  if (n % 3 == 0) return p;
  for (int i = 0; i < n; i++) if (i == 5) return {i, n};
  return n % 2 ? Point{-1, n} : p;
}
CASE(structs_that_threads_return_apart) {
  Point start{1, 2}, result = choose(start, n), copy = result;
  copy.y = 0;
  if (n > 8) result = copy;
  return digits(result) + 1000000 * start.x;
}
template <class T> struct Sum {
  T total = 1;
  static constexpr int STEP = 3;
  template <int N> BOTH T times() const { return total * N; }
  BOTH T twice() const { return times<2>() + this->template times<0>(); }
  BOTH Sum& operator+=(T more) { total += more + STEP; return *this; }
  BOTH T operator()(T a, T b = 4) const { return total + a * b; }
  BOTH explicit operator bool() const { return total % 2; }
  BOTH Sum operator++(int) { Sum old = *this; total++; return old; }
};
CASE(methods_and_operators) {
  Sum<long> sum;
  (sum += n) += 1;
  long old = (sum++).total;
  return sum.twice() + 100 * sum(2) + 10000 * (sum ? old : sum.STEP);
}
CASE(structured_bindings) {
  Point point{n, 2};
  int pair[2] = {3, 4};
  auto [x, y] = point;
  auto& [same_x, same_y] = point;
  auto& [first, second] = pair;
  x += 10, same_y += 20, second += n;
  return digits(point) + x * y + pair[1];
}

// Functions

BOTH int with_defaults(int a, long b = -3, float c = 1.5f, Point d = {4, 5}, const int& e = 6);
BOTH int with_defaults(int a, long b, float c, Point d, const int& e) { return a + b * c + d.y * e; }
template <class T> BOTH T or_zero(T a = T(), const int* b = nullptr) { return a + !b; }
CASE(default_arguments) {
  return with_defaults(n) + 100 * with_defaults(n, int()) + 10000 * or_zero<short>();
}
int ticks = 0;
int after_tick(int value = (ticks++, 2)) { return value; }
HOST_CASE(a_default_argument_is_evaluated_each_time) {
  ticks = n;
  after_tick(), after_tick(), after_tick(1);
  return ticks;
}
template <class T, int N> BOTH long by_type(T value) {
  if constexpr (std::is_same_v<T, float>) return value * N;
  else if constexpr (N > 2) return by_type<T, N - 1>(value) + N;
  else return -value;
}
template <class... T> BOTH long total(T... values) { return (0 + ... + values) * sizeof...(T); }
CASE(templates) { return by_type<float, 3>(n + 0.5f) + 100 * by_type<int, 4>(n) + total(n, 2L, 'a'); }
BOTH int doubled(int n) { return 2 * n; }
BOTH int (*doubler(int))(int) { return doubled; }
BOTH void raise(int& n) { n += 3; }
template <int (*F)(int)> BOTH int applied(int n) { return F(n); }
CASE(pointers_to_functions) {
  void (*change)(int&) = raise;
  int (*from_lambda)(int) = [](int x) { return x + 1; };
  change(n);
  (*change)(n);
  return doubler(0)(n) + 100 * from_lambda(n) + applied<doubled>(n);
}
BOTH int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
CASE(recursion) { return fibonacci(n % 8); }

// Lambdas

template <class F> BOTH int if_odd(int n, F function) { return n % 2 ? function(n) : -1; }
CASE(lambdas_that_capture_references) {
  int sum = 1, other = 2;
  auto add = [&](int more) { sum += more; return sum; };
  auto pick = [&]() -> int& { return n > 4 ? sum : other; };
  if (n % 3) add(10);
  if_odd(n, add);
  pick() += 100;
  return sum * 1000 + other;
}
CASE(lambdas_that_capture_copies) {
  int a = n, b = 2, values[2] = {n, 4};
  int& alias = b;
  Point point{n, 1};
  auto all = [=] { return a + alias + values[0] + point.x; };
  auto mixed = [a, &b, c = a * 2, &d = a] { return a + b + c + d; };
  auto nested = [=, &b] { return [=] { return a * b; }(); };
  a += 10, b += 20, values[0] = 30, point.x = 40;
  return all() + 1000 * mixed() + 1000000L * nested();
}
struct Scaled {
  int scale;
  BOTH int apply(int n) { auto f = [=] { return scale * n; }; scale++; n++; return f(); }
};
CASE(lambdas_in_methods) { return Scaled{3}.apply(n); }
#define TWO_LAMBDAS(n) if_odd(n, [](int x) { return x + 1; }) * if_odd(n, [](int x) { return x + 5; })
#define RUN(...) [&] { return __VA_ARGS__(); }()
CASE(lambdas_from_macros) { return TWO_LAMBDAS(n) + RUN([=] { return 1000 * n; }); }

// Control flow

CASE(switches_fall_through) {
  long sum = 0;
  for (int i = 0; i < 3; i++) {
    switch ((n + i) % 6) {
      case 0: sum += 1;
      case 1: sum += 10; break;
      default: sum += 100; [[fallthrough]];
      case 3: if (n > 6) continue; sum += 1000;
      case 4: { if (n == 2) return -1; break; }
    }
    sum *= 2;
  }
  return sum;
}
CASE(a_case_uses_the_variable_of_an_earlier_one) {
  switch (n % 3) {
    case 0: int value, pair[2]; Point point; value = 5; n += value;
    case 1: value = n; pair[1] = 2; point.x = 3; return value * pair[1] + point.x;
  }
  return -1;
}
CASE(a_choice_between_statements) {
  int sum = 0;
  n % 3 ? (void)(sum += 2) : raise(sum);
  return sum;
}
CASE(conditions_that_declare) {
  long sum = 0;
  if (int a = n * 2; int b = a % 3) sum = a + b; else sum = -a;
  if (const int c = n % 2; c) sum += 100;
  while (int left = n--) sum += left;
  return sum;
}
#define FOREVER for (;;)
CASE(loops_with_empty_parts) {
  int i = 0, sum = 0;
  for (; i < n;) i += 2;
  for (i++;; i++) if (i % 5 == 0) break;
  for (int j = [] { int k = 2; return k; }(); j < n;) sum += j++;
  for (;; sum++) if (sum % 4 == 0) break;
  FOREVER if (++i > 12) break;
  do { if (i % 2) continue; sum++; } while (--i > n);
  return i * 1000 + sum;
}

// Static variables

template <class T> int count_calls() { static int calls = sizeof(T); return calls++; }
#define NEXT_OF_TWO(sum) { static int next = 1; sum += next++; } { static int next = 50; sum += next++; }
HOST_CASE(each_static_variable_is_its_own) {
  long sum = count_calls<char>() * 100;
  sum += count_calls<long>() + count_calls<unsigned long>();
  NEXT_OF_TWO(sum)
  return sum;
}
struct Partly { int set, unset; Partly(int n) : set(n) {} };
Point global_point;
HOST_CASE(static_memory_starts_clear) {
  static Point point;
  static Partly partly(n + 4);
  static int values[3];
  values[n % 3] += n, point.x += n, global_point.y++;
  return digits(point) + digits(global_point) + partly.set + partly.unset + values[1];
}
HOST_CASE(a_static_pointer_to_a_string_lasts) {
  int shift[2] = {n % 3, 0};
  static const char* text = "abc";
  static std::vector<int> seen;
  seen.push_back(n);
  return text[shift[0]] + 1000 * seen.size();
}
constexpr int TABLE[4] = {5, 6, 7, 8};
CASE(constant_tables) { static const Point points[2] = {{1, 2}, {3, 4}}; return TABLE[n % 4] + points[n % 2].y; }

// The standard library

CASE(smallest_and_largest) {
  int a = n, b = 5;
  int larger = std::max(a, b);
  a += 20;
  return std::min({n, 7, 9 - n}) + 10 * std::max({n, 3}) + 1000 * std::clamp(n, 2, 8) + 10000 * larger +
         std::min<long>(n, 4u) + std::max(n, 6, [](int x, int y) { return x % 4 < y % 4; });
}
CASE(pairs_and_arrays) {
  std::pair<int, float> pair = std::make_pair(n, 1.5f), empty;
  std::pair<long, long> wide{n, 2};
  std::array<int, 3> values = {1, n};
  auto [count, scale] = pair;
  std::swap(values[0], values[2]);
  return count * scale + empty.first + wide.second + 100 * values[n % values.size()];
}
CASE(limits_and_traits) {
  return std::numeric_limits<short>::min() + std::numeric_limits<uint8_t>::max() * n +
         (std::numeric_limits<long long>::max() >> 40) + std::is_integral_v<const char> +
         2 * std::is_floating_point<int>::value + 4 * std::is_same_v<std::decay_t<const int&>, int> +
         8 * std::is_signed_v<unsigned> + UINT16_MAX;
}
CASE(mathematics) {
  float x = (n - 5) * 0.5f;
  return std::round(x) * 1000 + std::floor(x) * 100 + std::ceil(x) * 10 + std::abs(n - 200) +
         std::abs((signed char)-128) + std::sqrt((long)n * n) + std::pow(2, n) + fminf(x, NAN) +
         __builtin_popcount(n) + __builtin_clz(n + 1) + __builtin_ctz(n + 1);
}
HOST_CASE(vectors) {
  std::vector<int> values{1, 2, n}, copy = values, zeros(2);
  int& first = values[0];
  const int& last = values[2];
  first += 10, values.back()++;
  for (auto& value : values) value *= 2;
  long sum = last + zeros[1] + values.front();
  for (const auto value : copy) sum = sum * 10 + value;
  for (int value : {n, 4}) sum += value;
  auto held = [copy] { return copy[0]; };
  copy[0] = 99;
  return sum + held();
}
HOST_CASE(strings) {
  std::string text = "4", other = text;
  if (n % 2) text = text + "2";
  long sum = std::stoi(text) + (text == other) + std::stol(" -9000000000");
  for (char letter : text) sum += letter;
  return sum;
}
