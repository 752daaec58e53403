"""Holds generated functions against a C++ compiler, for one thread and for threads in lockstep.

Hypothesis draws the functions, and all of them go into one file, since starting the compiler costs
more than running it. Each is short enough to be read when it fails. They have no undefined
behaviour but for signed overflow, which wraps on a GPU and under `-fwrapv`.
"""

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from mtpcheck._internal.worker.kernels.cuda import numbers, threads
from mtpcheck_testkit.cuda import INPUTS, compiled, in_lockstep, launchers, sources_at

INTEGERS = (
    "bool",
    "int8_t",
    "uint8_t",
    "int16_t",
    "uint16_t",
    "int",
    "unsigned",
    "long",
    "uint64_t",
)
CONSTANTS = (
    *("0", "1", "3", "-1", "-7", "127", "255", "65535", "2147483647", "(-2147483647 - 1)"),
    *("4294967295u", "16777217", "9007199254740993L", "0x8000000000000000UL", "~0UL", "'a'"),
)
#: This makes the values of a variable differ widely between threads.
SPREAD = "((n - 5) * 0x9E3779B97F4A7C15UL >> n * 5)"
PRELUDE = """
template <class T> __host__ __device__ long bits(T value) { return value; }
__host__ __device__ long bits(double value) {
  union { double real; long whole; } both = {value};
  return value != value ? 1 : both.whole;
}
__host__ __device__ long bits(float value) { return bits((double)value); }
"""

pytestmark = pytest.mark.xdist_group("cuda-generated")


def pick(draw, *choices):
    return draw(st.sampled_from(choices))


def integer(draw, depth):
    """Draw an expression of some integer type, in the integers i0 to i2 and the floats f0, f1."""
    if depth == 0:
        return pick(draw, "i0", "i1", "i2", "i0", "i1", "n", pick(draw, *CONSTANTS))
    kind = pick(
        draw, "ring", "ring", "divide", "shift", "compare", "unary", "cast", "choose", "real"
    )
    if kind == "real":  # A float that is out of range has no integer.
        x = real(draw, depth - 1)
        return f"({x} > -100 && {x} < 100 ? ({pick(draw, 'int8_t', 'int', 'long')}){x} : 0)"
    a = integer(draw, depth - 1)
    if kind == "unary":
        return f"({pick(draw, '-', '~', '!', '+')} {a})"
    if kind == "cast":
        return f"(({pick(draw, *INTEGERS)}){a})"
    if kind == "compare":
        b = pick(draw, integer, real)(draw, depth - 1)
        return f"({a} {pick(draw, '<', '<=', '==', '!=', '>', '>=', '&&', '||')} {b})"
    b = integer(draw, depth - 1)
    if kind == "divide":
        return f"({a} {pick(draw, '/', '%')} {divisor(b)})"
    if kind == "shift":
        return f"({a} {pick(draw, '<<', '>>')} ({b} & 31))"
    if kind == "choose":
        return f"({integer(draw, 0)} & 2 ? {a} : {b})"
    return f"({a} {pick(draw, '+', '-', '*', '&', '|', '^')} {b})"


def divisor(value):
    """Keep the type and the sign, but avoid 0 and -1."""
    return f"(({value} | 2) ^ ({value} & 1))"


def real(draw, depth):
    if depth == 0:
        return pick(draw, "f0", "f1", "f0", "0.1f", "-2.5", "1e30f", "0.0f")
    kind = pick(draw, "arithmetic", "arithmetic", "cast", "negate")
    if kind == "negate":
        return f"(- {real(draw, depth - 1)})"
    other = pick(draw, integer, real)(draw, depth - 1)
    if kind == "cast":
        return f"(({pick(draw, 'float', 'double')}){other})"
    return f"({real(draw, depth - 1)} {pick(draw, '+', '-', '*', '/')} {other})"


@st.composite
def arithmetic(draw):
    lines = [f"{pick(draw, *INTEGERS)} i{k} = {SPREAD} >> {k};" for k in range(3)]
    lines += [f"{pick(draw, 'float', 'double')} f{k} = (n - {k + 3}) * 1.7;" for k in range(2)]
    lines.append("long sum = 0;")
    for _ in range(4):
        sign, value = pick(draw, "", "+", "-", "*", "/", "%", "^", "<<", ">>"), integer(draw, 2)
        value = {"/": divisor(value), "%": divisor(value)}.get(sign, value)
        value = f"({value} & 31)" if sign in ("<<", ">>") else value
        lines.append(f"sum = sum * 31 + bits({pick(draw, integer, real)(draw, 2)});")
        lines.append(f"sum += {pick(draw, 'i0', 'i1', 'i2')} {sign}= {value};")
    lines.append(f"f0 {pick(draw, '+', '-', '*', '/')}= {pick(draw, integer, real)(draw, 1)};")
    return "\n".join([*lines, "return sum * 31 + bits(f0);"])


def term(draw, names):
    a, b = pick(draw, *names), pick(draw, *names, "1", "5")
    return pick(draw, a, f"{a} + {b}", f"{a} * 3 - {b}", "7", f"({a} & 1 ? {b} : {a} >> 1)")


def condition(draw, names):
    first = f"(({term(draw, names)}) & {pick(draw, 1, 3, 6)})"
    effect = f"({pick(draw, 'a', 'b', 'c')} += 3) & 2"
    return pick(
        draw,
        first,
        f"!{first}",
        f"n == {pick(draw, 3, 7)}",
        f"{first} && {effect}",
        f"{first} || {effect}",
    )


def block(draw, depth, names, exits):
    """Draw statements. `exits` are those of break and continue that are allowed here."""
    lines = []
    for position in range(draw(st.integers(1, 3))):
        kinds = ("assign", "declare", "leave")
        kind = pick(draw, *(("if", "if", "loop", "switch", "lambda") if depth else ()), *kinds)
        name = f"v{depth}_{position}_{len(names)}"
        if kind == "assign":
            target = pick(draw, *(each for each in names if each != "n" and each[0] != "k"))
            lines.append(f"{target} {pick(draw, '=', '+=', '^=')} {term(draw, names)};")
        elif kind == "declare":
            lines.append(f"int {name} = {term(draw, names)};")
            names = (*names, name)
        elif kind == "leave":
            leave = pick(draw, *exits, *exits, f"return {term(draw, names)}")
            lines.append(f"if ({condition(draw, names)}) {leave};")
        else:
            lines.append(compound(draw, kind, depth - 1, names, exits))
    return f"{{ {' '.join(lines)} trace = trace * 7 + ({term(draw, names)}); }}\n"


def compound(draw, kind, depth, names, exits):
    if kind == "if":
        otherwise = f"else {block(draw, depth, names, exits)}" if draw(st.booleans()) else ""
        return f"if ({condition(draw, names)}) {block(draw, depth, names, exits)} {otherwise}"
    if kind == "lambda":
        body = block(draw, depth, names, ())
        return f"a = [&]() -> int {{ {body} return {term(draw, names)}; }}();"
    if kind == "switch":
        labels = draw(st.permutations(["case 0", "case 1", "case 3", "default"]))[:3]
        cases = [
            f"{label}: {block(draw, depth, names, ('break', *exits))} {pick(draw, 'break;', '')}"
            for label in labels
        ]
        return f"switch (({term(draw, names)}) & 3) {{ {' '.join(cases)} }}"
    k, limit = f"k{depth}", pick(draw, "3", "n % 4", "(b & 3)")
    body = block(draw, depth, (*names, k), ("break", "continue"))
    return pick(
        draw,
        f"for (int {k} = 0; {k} < {limit}; {k}++) {body}",
        f"{{ int {k} = 0; while ({k}++ < {limit}) {body} }}",
        f"{{ int {k} = 0; do {body} while (++{k} < {limit}); }}",
    )


@st.composite
def control_flow(draw):
    """`c` has its address taken, so it is kept in memory, as the array is."""
    names = ("n", "a", "b", "c", "*p", "row[n & 1]")
    first, second = (block(draw, 2, names, ()) for _ in range(2))
    return f"""long trace = 0;
    int a = n, b = 2, c = n * n, row[2] = {{1, n}}, *p = n % 3 ? &c : row;
    long result = [&]() -> long {{ {first} return 0; }}();
    {second} return trace + result * 3 + a * 5 + b * 11 + c * 13 + row[0] * 17 + row[1];"""


def drawn(strategy, count):
    bodies = []

    @seed(13)
    @settings(
        max_examples=count,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(strategy)
    def collect(body):
        bodies.append(body)

    collect()
    return bodies


class Batch:
    def __init__(self, strategy, count, folder):
        self.folder = folder
        self.bodies = {f"f_{k}": body for k, body in enumerate(drawn(strategy, count))}
        self.text = PRELUDE + "".join(
            f"__host__ __device__ long {name}(int n) {{\n{body}\n}}\n"
            for name, body in self.bodies.items()
        )
        self.expected = compiled(self.text, list(self.bodies), folder)

    def disagreements(self):
        """Yield each function for which the interpreter differs from the compiler."""
        with sources_at(self.folder / "tree", self.folder / "cache") as sources:
            call = sources.add(self.text + launchers(self.bodies))
            for name, expected in self.expected.items():
                results = {"in lockstep": in_lockstep(call, name)}
                results["alone"] = [call(name, n) for n in INPUTS]
                for way, result in results.items():
                    if result != expected:
                        yield f"{self.bodies[name]}\ngives {result} {way}, expected {expected}"


@pytest.fixture(scope="module")
def batches(tmp_path_factory):
    return {
        "arithmetic": Batch(arithmetic(), 40, tmp_path_factory.mktemp("arithmetic")),
        "control flow": Batch(control_flow(), 30, tmp_path_factory.mktemp("control")),
    }


@pytest.mark.parametrize("topic", ["arithmetic", "control flow"])
def test_generated_functions_agree_with_a_compiler(batches, topic):
    assert len({tuple(results) for results in batches[topic].expected.values()}) >= 20
    disagreement = next(batches[topic].disagreements(), None)
    assert disagreement is None, disagreement


def forget_other_threads(variable, frame, dtype, value):
    variable.value, variable.threads, variable.is_newer = value, frame.threads, True
    variable.rest, variable.is_borrowed = np.zeros(frame.grid.size, dtype), False


@pytest.mark.parametrize(
    ("topic", "owner", "name", "mistake"),
    [
        ("arithmetic", numbers, "_quotient", lambda a, b: a // b),
        ("arithmetic", numbers, "_ROUNDERS", numbers._ROUNDERS | {"f32": numbers._ROUNDERS["f64"]}),
        ("control flow", threads.Variable, "assign_some", forget_other_threads),
    ],
    ids=["division rounds down", "floats are doubles", "a branch assigns for all"],
)
def test_a_mistake_in_the_interpreter_is_noticed(batches, monkeypatch, topic, owner, name, mistake):
    monkeypatch.setattr(owner, name, mistake)
    assert next(batches[topic].disagreements(), None) is not None
