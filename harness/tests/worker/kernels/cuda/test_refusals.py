"""What cannot be run exactly is refused by name and line, and only if it is reached."""

import pytest

from mtpcheck._internal.worker.kernels.cuda.faults import NotInterpretedError
from mtpcheck_testkit.cuda import line_of

DECLARATIONS = """
struct Base { int a; };
struct Other { int b; };
struct Derived : Base, Other {};
struct Guard { ~Guard() {} };
struct Bits { int low : 3; };
struct __attribute__((packed)) Packed { char c; int i; };
struct Doubling { int v; Doubling(int x) : v(2 * x) {} };
struct Wrapper { Doubling inner; };
struct Counting { int v; Counting() {} Counting(const Counting& other) : v(other.v + 1) {} };
struct HoldsCounting { Counting inner; };
struct Constants { static constexpr int N = 1; };
Constants made(int& n) { n++; return {}; }
int first_global = 1, second_global = first_global;
int defined_nowhere(int);
int forever(int n) { return forever(n + 1); }
int one(int) { return 1; }
#define EVERY(step) for (;; step)
"""
#: Statements in host code, and words of the message that refuses each.
ON_THE_HOST = {
    "goto": ("back: n++; goto back;", "a goto that jumps back"),
    "asm": ('asm("nop");', "the asm statement"),
    "try": ("try { n++; } catch (...) {}", "the try statement"),
    "new": ("int* p = new int;", "the new expression"),
    "long_double": ("long double x = n;", "the type long double"),
    "variable_length": ("int a[n];", "the type int[n]"),
    "bit_cast": ("n = __builtin_bit_cast(int, 1.0f);", "bit cast"),
    "elvis": ("n = n ?: 2;", "an expression that libclang does not show"),
    "base_class": ("Derived d;", "the base class of Derived"),
    "cast_to_base": ("int a[2] = {}; Other* p = (Derived*)a;", "the base class of Derived"),
    "destructor": ("Guard guard;", "the destructor of Guard"),
    "bit_field": ("Bits bits; bits.low = 9;", "the bit field low"),
    "packed": ("Packed p; p.i = 1;", "the packed struct Packed"),
    "statement_expression": ("n = ({ n + 1; });", "the statement expression"),
    "member_pointer": ("Base b{}; n = b.*(&Base::a);", "a pointer to a member"),
    "hidden_constructor": ("Wrapper w{{n}};", "a constructor of Doubling inside braces"),
    "hidden_conversion": ("Wrapper w{n};", "a constructor of Doubling inside braces"),
    "hidden_string": ('std::vector<std::string> v{"a"};', "inside braces"),
    "hidden_copy": ("HoldsCounting a, b = a;", "how a member of the type Counting is copied"),
    "static_member": ("n += made(n).N;", "a static member of the result"),
    "vector_of_structs": ("std::vector<Base> v(2);", "a container of structs"),
    "iterator": ("std::vector<int> v(2); n = *v.begin();", "the function begin"),
    "size_of_object": ("n = sizeof(dim3);", "dim3 in memory"),
    "reference_to_max": ("const int& m = std::max(n, n);", "a reference to the result of max"),
    "mutable_lambda": ("auto f = [n]() mutable { return n++; };", "a mutable lambda"),
    "generic_lambda": ("auto f = [](auto x) { return x; };", "a lambda with an auto parameter"),
    "nested_case": ("switch (n) { case 0: { case 1: n++; } }", "a case inside another statement"),
    "switch_with_start": ("switch (n++; n) { default: n++; }", "a switch that begins with"),
    "if_with_start": ("bool b; if (b = false; b) n++;", "an if statement that begins with"),
    "range_with_start": ("int a[1] = {}; for (n++; int x : a) {}", "a loop that begins with"),
    "for_in_macro": ("EVERY(n++) break;", "a for loop with an empty part in a macro"),
    "order_of_globals": ("first_global++; n = second_global;", "second_global, set from another"),
    "wide_string": ('const void* p = u"a";', "a string with a prefix"),
    "no_definition": ("defined_nowhere(n);", "defined_nowhere"),
    "function_in_memory": ("int (*table[1])(int) = {one};", "this use of C++"),
    "long_sum": (f"n = {' + '.join(['n'] * 600)};", "nested so deeply"),
}
#: The same for statements in a kernel with two threads.
IN_A_KERNEL = {
    "dim3_of_each_thread": ("dim3 d(threadIdx.x);", "a container whose values differ"),
    "dim3_changed": ("dim3 d; if (threadIdx.x) d.x = 2;", "a change to a container in a kernel"),
    "lambda_of_each_thread": (
        "auto make = [](int k) { auto f = [k] { return k; }; if (k) return f; return f; };"
        "make(threadIdx.x);",
        "objects",
    ),
    "flag": (
        "__shared__ volatile int flag; flag = 0; "
        "if (!threadIdx.x) { while (!flag) {} } else flag = 1;",
        "a loop that waits for another thread",
    ),
    "lock": (
        "__shared__ int lock; lock = 0; while (atomicCAS(&lock, 0, 1)) {} lock = 0;",
        "a loop that waits for another thread",
    ),
}
TEXT = DECLARATIONS
for name, (code, _) in ON_THE_HOST.items():
    TEXT += f"int run_{name}(int n) {{\n if (n == 0) return 7;\n {code} // {name}.\n return n; }}\n"
for name, (code, _) in IN_A_KERNEL.items():
    TEXT += f"__global__ void {name}(int n) {{\n if (n == 0) return;\n {code} // {name}.\n}}\n"
    TEXT += f"int run_{name}(int n) {{ {name}<<<1, 2>>>(n); return 7; }}\n"

pytestmark = pytest.mark.xdist_group("cuda-refusals")


@pytest.fixture(scope="module")
def call(sources):
    return sources.add(TEXT)


@pytest.mark.parametrize("name", ON_THE_HOST | IN_A_KERNEL)
def test_a_construct_is_refused_only_when_it_is_reached(call, name):
    assert call(f"run_{name}", 0) == 7
    with pytest.raises(NotInterpretedError) as refusal:
        call(f"run_{name}", 1)
    assert (ON_THE_HOST | IN_A_KERNEL)[name][1] in str(refusal.value)
    assert str(refusal.value).endswith(f".cu:{line_of(TEXT, f'// {name}.')})")


def test_an_operand_that_is_not_evaluated_is_not_refused(sources):
    call = sources.add("int f(int n) { return n < 2 || (n ?: 1) ? (n ? (n ?: 1) : 5) : 6; }")
    assert call("f", 0) == 5
    for n in (1, 2):
        with pytest.raises(NotInterpretedError):
            call("f", n)


def test_recursion_without_an_end_is_refused(call):
    with pytest.raises(
        NotInterpretedError, match=rf"so deeply .*:{line_of(TEXT, 'int forever')}\)"
    ):
        call("forever", 0)


def test_a_pointer_into_an_earlier_call_is_not_taken_for_another_allocation(sources):
    call = sources.add("""
        int f() {
          static paddle::Tensor kept = paddle::ones({1}, paddle::DataType::INT32);
          static int* pointer = kept.data<int>();
          int others[1] = {2}, more[1] = {3};
          return *pointer;
        }""")
    assert call("f") == 1
    with pytest.raises(NotInterpretedError, match="a pointer from an earlier call"):
        call("f")


def test_a_function_of_another_file_must_have_the_declared_parameters(sources):
    sources.add("long elsewhere(int n) { return n + 1; }")
    right = sources.add("long elsewhere(int); long f() { return elsewhere(1); }")
    wrong = sources.add("long elsewhere(float); long f() { return elsewhere(1); }")
    vars(sources.program).pop("sources", None)  # The list of files is read once.
    assert right("f") == 2
    with pytest.raises(NotInterpretedError, match=r"where elsewhere is defined .*\.cu:1\)"):
        wrong("f")
