"""Runs a Triton kernel's own source on NumPy, with all programs of a launch at once.

Triton's interpreter takes milliseconds for each program, and a law needs a million programs. Here
one array holds a value for every program, and two assumptions make that fast. Each is checked as
the kernel runs. If one proves wrong, the stores so far are undone and the kernel starts again:

- All programs take the same branches. If not, they are split into groups by the branch they take.
- Only the first lanes of a wide block are in use. If not, more lanes are computed. See `tails`.

Start reading at `launch`. `rewrite` turns a kernel into a Python function, and `language` is the
`tl` that this function sees. `values` has blocks, `dtypes` their types, and `memory` has loads and
stores. A kernel that cannot run here goes to `fallback`.
"""
