"""Runs small CUDA programs through the interpreter, and the same C++ through a compiler."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest

from mtpcheck._internal.install.cuda_parser.command import parser_environment
from mtpcheck._internal.worker.kernels.cuda.includes import SourceTree
from mtpcheck._internal.worker.kernels.cuda.library.tensors import Tensor
from mtpcheck._internal.worker.kernels.cuda.memory import Allocation
from mtpcheck._internal.worker.kernels.cuda.program import Program

#: `in_lockstep` and `compiled` call a function `long f(int)` with each of these.
INPUTS = range(12)


class Sources:
    """A tree of source files, with the program that runs them and what that has reported."""

    def __init__(self, root, folders=(".",)):
        self.root, self.faults, self.hits = root, [], {}
        self.program = Program(SourceTree(root, folders), self.faults.append, self.hits)
        self._count = 0

    def add(self, text):
        """Write a new file, and return a function that calls its functions by name."""
        self._count += 1
        name = f"file{self._count}.cu"
        (self.root / name).write_text(text)
        return lambda function, *arguments: self.call(name, function, *arguments)

    def call(self, file, function, *arguments):
        self.faults.clear()
        arguments = [tensor(a) if isinstance(a, np.ndarray) else a for a in arguments]
        return self.program.call(self.program.find(function, file), arguments)


@contextmanager
def sources_at(root, cache, folders=(".",)):
    root.mkdir(exist_ok=True)
    with mock.patch.dict(os.environ, MTPCHECK_CACHE=str(cache)):
        environment = parser_environment()
    with mock.patch.dict(os.environ, environment):
        sources = Sources(root, folders)
        try:
            yield sources
        finally:
            sources.program.parser.close()


def tensor(array, name="x"):
    return Tensor(list(array.shape), array.dtype.name, Allocation(array, name))


def array_of(result):
    return np.frombuffer(result.content(), result.dtype).reshape(result.shape)


def line_of(text, words):
    """Return the number of the only line that has these words."""
    (number,) = (n for n, line in enumerate(text.splitlines(), 1) if words in line)
    return number


def launchers(names):
    """Return the CUDA that `in_lockstep` needs for these functions."""
    return "".join(
        f"""
        __global__ void {name}_kernel(long* out) {{
          int n = blockIdx.x * blockDim.x + threadIdx.x;
          out[n] = {name}(n);
        }}
        void {name}_launch(const paddle::Tensor& out) {{
          {name}_kernel<<<2, {len(INPUTS) // 2}>>>((long*)out.data<long>());
        }}"""
        for name in names
    )


def in_lockstep(call, name):
    out = np.zeros(len(INPUTS), np.int64)
    call(f"{name}_launch", out)
    return out.tolist()


def compiled(text, names, folder, headers=()):
    """Return each function's results according to a C++ compiler."""
    compiler = shutil.which("g++") or shutil.which("clang++")
    if compiler is None:
        pytest.skip("not run: neither g++ nor clang++ is on PATH")
    lines = [f"#include <{header}>" for header in ("stdio.h", "stdint.h", *headers)]
    lines += ["#define __device__", "#define __host__", text, "int main() {"]
    for name in names:
        lines.append(
            f'for (int n = 0; n < {len(INPUTS)}; n++) printf("%ld ", {name}(n)); puts("");'
        )
    (folder / "main.cpp").write_text("\n".join([*lines, "}"]))
    # The last two flags say what nvcc does on x86-64, and keep a fused multiply-add from rounding.
    flags = ["-std=c++17", "-w", "-fwrapv", "-Wno-narrowing", "-fsigned-char", "-ffp-contract=off"]
    built = subprocess.run(
        [compiler, *flags, "main.cpp", "-o", "main"], cwd=folder, capture_output=True, text=True
    )
    assert built.returncode == 0, built.stderr[:3000]
    output = subprocess.check_output([folder / "main"], text=True, timeout=60).splitlines()
    return {name: list(map(int, line.split())) for name, line in zip(names, output, strict=True)}
