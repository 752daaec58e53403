"""Runs a Triton kernel's own source on NumPy, with all programs of a launch at once.

Triton's interpreter takes milliseconds for each program, and a law needs a million programs. Here
one array holds a value for every program, and two assumptions make that fast. Each is checked as
the kernel runs. If one proves wrong, the stores so far are undone and the kernel starts again:

- All programs take the same branches. If not, they are split into groups by the branch they take.
- Only the first lanes of a wide block are in use. If not, more lanes are computed.

A block that leaves lanes out is called narrowed. With 16 lanes, `tl.arange(0, 1024)` is

    0 1 2 ... 15 | 16 1023
    computed     | the tail: the first and the last of the remaining lanes

The two lanes of the tail stand for all lanes between them. An operation that cannot rely on that
raises `TooNarrow`.

Start reading at `launch`. `rewrite` turns a kernel into a Python function, `language` is the `tl`
that this function sees, `values` has blocks and pointers, and `memory` has loads and stores.
"""
