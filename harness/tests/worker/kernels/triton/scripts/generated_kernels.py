"""Runs seeded, generated kernels in mtpcheck's interpreter and in Triton's, and compares them.

Usage: TRITON_INTERPRET=1 python generated_kernels.py FOLDER FIRST_SEED COUNT

It writes each kernel into FOLDER, and prints the seeds by outcome as JSON. A kernel stores the type
and the value of its variables. Some kernels break Triton's rules for types, and both interpreters
must refuse those. None does what Triton leaves undefined, such as dividing an integer by zero.
"""

import importlib
import json
import random
import sys
import warnings
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from mtpcheck._internal.worker.kernels.triton.fallback import run_in_triton_interpreter
from mtpcheck._internal.worker.kernels.triton.launch import Kernel
from mtpcheck._internal.worker.kernels.triton.programs import running

PROGRAMS, SLOTS, WIDEST, ROWS, COLUMNS = 3, 24, 1024, 4, 8
TYPES = {
    "int": ["int8", "int16", "int32", "int32", "int64", "int64", "uint8", "uint32", "uint64"],
    "float": ["float16", "float32", "float32", "float64"],
    "bool": ["int1"],
}
TABLES = sorted({name for names in TYPES.values() for name in names})
#: For each shape, the place of every element in the output, and the mask of those that are in use.
LAYOUTS = {
    "scalar": ("0", "None"),
    "wide": ("lanes", "lanes < used"),
    "tile": (f"rows * {COLUMNS} + columns", "None"),
}
HEADER = f"""import triton
import triton.language as tl


@triton.jit
def kernel(ints, floats, types, count, {", ".join(TABLES)}, WIDTH: tl.constexpr):
    program = tl.program_id(0)
    used = count + program
    lanes = tl.arange(0, WIDTH)
    rows = tl.arange(0, {ROWS})[:, None]
    columns = tl.arange(0, {COLUMNS})[None, :]
"""


class Variable(NamedTuple):
    name: str
    kind: str
    shape: str


class Writer:
    """Writes the source of one kernel."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.width = self.pick([8, 64, 256, WIDEST, WIDEST])
        self.variables, self.lines, self.slots = [], [], 0

    def number(self):
        small, middle = self.random.randint(1, 9), self.random.randint(17, 127)
        rare = self.pick([-3, 0, 200, 1039, 2**22, 2**23, 2**31 - 500, 2**31, 2**40])
        return self.pick([small, small, middle, middle, self.width // 2, rare])

    def leaf(self, kind, shape):
        known = [v.name for v in self.variables if (v.kind, v.shape) == (kind, shape)]
        if known and self.random.random() < 0.5:
            return self.pick(known)
        place, mask = LAYOUTS[shape]
        if kind == "int" and self.random.random() < 0.6:
            return self.pick(["program", "used"]) if shape == "scalar" else f"({place})"
        other = self.pick({"int": [0, 1, -1], "float": [0.0, 0.1, -50], "bool": [0, 1]}[kind])
        masking = "" if mask == "None" else f", mask={mask}, other={other}"
        return f"tl.load({self.pick(TYPES[kind])} + program + {place}{masking})"

    def value(self, kind, shape, depth):
        if depth <= 0:
            return self.leaf(kind, shape)
        forms = getattr(self, f"{kind}_forms")(shape)
        forms += [f"tl.where({{bool}}, {{{kind}}}, {{any_{kind}}})"]
        if shape == "scalar":
            forms += self.reductions(kind, "wide", "0") + self.reductions(kind, "tile", "None")
        elif kind != "bool":
            forms += [
                f"tl.cumsum({self.exact(kind, shape)}, 0, reverse={self.pick([True, False])})"
            ]
        if shape == "tile":
            axis = self.pick(["0", "1", "-1"]) + ", keep_dims=True"
            zeros = f"tl.zeros(({ROWS}, {COLUMNS}), tl.int8)"
            forms += [f"({form} + {zeros})" for form in self.reductions(kind, "tile", axis)[::2]]
            forms += [self.pick(self.rearrangements(kind))]
        return self.fill(self.pick(forms), shape, depth - 1)

    def fill(self, form, shape, depth):
        """Replace each `{kind}`, `{kind@shape}` and `{any_kind}` with an expression."""
        writer = self

        class Operands(dict):
            def __missing__(self, key):
                kind, _, own_shape = key.partition("@")
                if not kind.startswith("any_"):
                    return writer.value(kind, own_shape or shape, depth - writer.pick([0, 0, 1]))
                kind = kind.removeprefix("any_")
                if kind != "bool" and writer.random.random() < 0.5:
                    fraction = writer.pick([0.1, -2.5, 3])
                    return str(writer.number() if kind == "int" else fraction)
                return writer.value(kind, writer.pick([shape, "scalar"]), depth - 1)

        return form.format_map(Operands())

    def exact(self, kind, shape):
        """Return an operand whose sum does not depend on the order of addition."""
        if kind == "float":
            return f"{{int@{shape}}}.to(tl.int8).to(tl.float32)"
        return f"{{int@{shape}}}"

    def reductions(self, kind, shape, axis):
        if kind == "bool":
            return []
        forms = [
            f"tl.sum({self.exact(kind, shape)}, {axis})",
            f"tl.max({{{kind}@{shape}}}, {axis})",
            f"tl.min({{{kind}@{shape}}}, {axis})",
        ]
        if kind == "int":
            forms += [f"tl.sum({{bool@{shape}}}, {axis})", f"tl.max({{bool@{shape}}}, {axis})"]
        if kind == "int" and axis != "None":
            forms += [
                f"tl.argmax({{float@{shape}}}, {axis})",
                f"tl.argmin({{int@{shape}}}, {axis})",
            ]
        return forms

    def rearrangements(self, kind):
        tile, pairs = f"({ROWS}, {COLUMNS})", f"tl.reshape({{{kind}}}, ({ROWS}, {COLUMNS // 2}, 2))"
        narrow = "{int}.to(tl.int8)" if kind == "int" else "{int}.to(tl.int8).to(tl.float32)"
        square = f"tl.dot(tl.trans({narrow}), {narrow})"
        product = (
            f"tl.dot({narrow}, ({square} % 16).to(tl.{'int8' if kind == 'int' else 'float32'}))"
        )
        return [
            f"tl.reshape(tl.trans({{{kind}}}), {tile})",
            f"tl.reshape(tl.permute({pairs}, (2, 0, 1)), {tile})",
            f"tl.interleave(*tl.split({pairs}))",
            f"tl.gather({{{kind}}}, {{int}}.to(tl.int32) & {ROWS - 1}, {self.pick([0, 1])})",
            f"tl.broadcast_to(tl.expand_dims({{{kind}@scalar}}, (0, 1)), {tile})",
            *([] if kind == "bool" else [product]),
        ]

    def int_forms(self, shape):
        divisor, shift = self.pick([2, 3, 4, 7, 64, -5]), self.random.randint(0, 7)
        masked = f"tl.where({LAYOUTS['wide'][1]}, {{int}}, {{any_int}})"
        return [
            *(f"({{int}} {sign} {{any_int}})" for sign in "++--**&|^"),
            *(f"({{any_int}} {sign} {{int}})" for sign in "-*"),
            f"({{int}} {self.pick(['//', '%'])} {divisor})",
            f"({{int}} {self.pick(['//', '%'])} ({{int}} | 1))",
            f"({{int}} {self.pick(['<<', '>>'])} {shift})",
            f"({{int}} {self.pick(['<<', '>>'])} ({{int}} & 7))",
            f"tl.{self.pick(['minimum', 'maximum'])}({{int}}, {{any_int}})",
            f"tl.cdiv({{int}}, {abs(divisor)})",
            f"tl.abs({{int}} - {self.number()})",
            f"({self.pick('-~')}{{int}})",
            *(f"{{{kind}}}.to(tl.{self.pick(TYPES['int'])})" for kind in ("int", "int", "bool")),
            f"tl.clamp({{float}}, -100.0, 100.0).to(tl.{self.pick(['int8', 'int32', 'int64'])})",
            "{float}.to(tl.float32).to(tl.int32, bitcast=True)",
            "({bool} + {int})",
            f"tl.load({self.pick(TYPES['int'])} + ({{int}} & 63))",
            f"tl.load({self.pick(TYPES['int'])} + ({{int}} & 63), mask={{bool}}, other=7)",
            "tl.randint(used, {int}.to(tl.int32))",
            *([masked] * 2 if shape == "wide" else []),
        ]

    def float_forms(self, shape):
        """Every form is clamped or cannot overflow, so that no NaN arises."""
        unclamped = [
            *(f"{{float}} {sign} {{any_float}}" for sign in "+-*"),
            "{any_float} - {float}",
            "{float} / (tl.abs({float}) + 1)",
            "{float} % (tl.abs({float}) + 1)",
            "{int}.to(tl.int8) * {any_float} * 0.5",
            "{int} / ({int} | 1)",
            f"{{int}}.to(tl.{self.pick(TYPES['float'])})",
        ]
        function = self.pick(["sqrt", "rsqrt", "log", "log2", "floor", "ceil", "sigmoid", "sin"])
        return [
            *(f"tl.clamp({form}, -100.0, 100.0)" for form in unclamped),
            f"{{float}}.to(tl.{self.pick(TYPES['float'])})",
            f"tl.{self.pick(['minimum', 'maximum'])}({{float}}, {{any_float}})",
            f"tl.{function}(tl.abs({{float}}) + 1)",
            "tl.exp(-tl.abs({float}.to(tl.float32)))",
            "tl.rand(used, {int}.to(tl.int32))",
        ]

    def bool_forms(self, shape):
        signs = ["<", "<=", ">", ">=", "==", "!="]
        return [
            *(f"({{int}} {sign} {{any_int}})" for sign in signs),
            f"({{float}} {self.pick(signs)} {{any_float}})",
            *(f"({{bool}} {sign} {{any_bool}})" for sign in "&|^"),
            "(~{bool})",
            "{int}.to(tl.int1)",
        ]

    def emit(self, line, indent):
        self.lines.append("    " * indent + line)

    def assign(self, indent, shape):
        kind = self.pick(["int", "int", "float", "bool"])
        variable = Variable(f"v{len(self.lines)}", kind, shape)
        self.emit(f"{variable.name} = {self.value(kind, shape, self.pick([1, 2, 3]))}", indent)
        self.variables.append(variable)
        self.observe(variable, indent)

    def observe(self, variable, indent):
        name, (place, mask) = variable.name, LAYOUTS[variable.shape]
        if variable.shape == "wide" and self.random.random() < 0.15:
            mask = self.value("bool", "wide", 2)
        slot, self.slots = self.slots % SLOTS, self.slots + 1
        out = "floats" if variable.kind == "float" else "ints"
        start = f"({slot * PROGRAMS} + program) * {WIDEST}"
        self.emit(f"tl.store({out} + {start} + {place}, {name}, mask={mask})", indent)
        code = f"2 * {name}.dtype.primitive_bitwidth + {name}.dtype.is_int_signed()"
        self.emit(f"tl.store(types + {slot * PROGRAMS} + program, {code})", indent)

    def nested(self, head, indent):
        """Write a branch or a loop, whose body may change a variable from outside it."""
        self.emit(head, indent)
        outer = list(self.variables)
        self.statement(indent + 1)
        if outer:
            changed = self.pick(outer)
            value = self.value(changed.kind, changed.shape, 2)
            self.emit(f"{changed.name} = {value}.to({changed.name}.dtype)", indent + 1)
            self.observe(changed, indent)
        self.variables = outer

    def statement(self, indent):
        choice = self.random.random() if indent < 3 else 1
        if choice < 0.1:
            self.nested(f"if {self.value('bool', 'scalar', 1)}:", indent)
        elif choice < 0.15:
            self.nested(f"for _ in range(program, used % 5, {self.pick([1, 2])}):", indent)
        elif choice < 0.2:
            self.emit(f"left{indent} = program", indent)
            self.nested(f"while left{indent} > 0:\n{'    ' * indent}    left{indent} -= 1", indent)
        elif choice < 0.23:
            self.emit(f"if {self.value('bool', 'scalar', 1)}:", indent)
            self.emit("return", indent + 1)
        else:
            self.assign(indent, self.pick(["wide", "wide", "wide", "scalar", "scalar", "tile"]))

    def source(self):
        for _ in range(self.random.randint(1, 4)):
            self.statement(1)
        return HEADER + "\n".join(self.lines) + "\n"


def tables(seed):
    """Return a tensor of each type. Half of the integers are small, and the rest have any bits."""
    generator, size, made = np.random.default_rng(seed), WIDEST + PROGRAMS, []
    for name in TABLES:
        small = generator.integers(-20, 20, size)
        if name.startswith("float"):
            values = (small / 3).astype(name)
        elif name == "int1":
            values = small > 0
        else:
            any_bits = generator.integers(-(2**63), 2**63, size)
            values = np.where(generator.random(size) < 0.5, small, any_bits).astype(name)
        made.append(torch.from_numpy(values))
    return made


def outputs_of(launch):
    """Return what a launch stores, or the exception that it raises."""
    size = SLOTS * PROGRAMS * WIDEST
    outputs = [np.full(size, -77), np.full(size, -77.0), np.zeros(SLOTS * PROGRAMS, np.int32)]
    try:
        launch(*map(torch.from_numpy, outputs))
    except Exception as error:
        return error
    return outputs


def outcome(seed, folder):
    writer, path = Writer(seed), folder / f"kernel_{seed}.py"
    path.write_text(writer.source())
    importlib.invalidate_caches()
    kernel = importlib.import_module(path.stem).kernel
    inputs = (writer.pick([0, 2, 5, 5, 13, 40, 300]), *tables(seed), writer.width)
    in_triton = partial(run_in_triton_interpreter, kernel, grid=(PROGRAMS,), warmup=False)
    expected = outputs_of(lambda *out: in_triton(*out, *inputs))
    actual = outputs_of(lambda *out: Kernel(kernel.fn).launch((*out, *inputs), {}, (PROGRAMS,)))
    if isinstance(expected, Exception):
        return "both refuse" if isinstance(actual, Exception) else "only Triton refuses"
    if isinstance(actual, Exception):
        return "only mtpcheck refuses"
    if not all(map(np.array_equal, actual[:2], expected[:2])):
        return "values differ"
    if not np.array_equal(actual[2], expected[2]):
        return "types differ"
    return "agree, narrowed" if 2 * running.lanes < writer.width else "agree"


def main():
    folder, first, count = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    warnings.simplefilter("ignore")
    sys.path.append(str(folder))
    sys.dont_write_bytecode = True
    seeds = defaultdict(list)
    for seed in range(first, first + count):
        seeds[outcome(seed, folder)].append(seed)
    print(json.dumps(seeds))


if __name__ == "__main__":
    main()
