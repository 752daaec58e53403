"""Runs CUDA C++ on the host by interpreting it, and reads operators' declarations.

Start at `program`, which finds a function and calls it. The parser in `install/cuda_parser/` has
turned the function into nested lists, each with its kind first:

    out[i] = a + 1    ["store", ["memory", "i32", out, i], ["binary", "+", "i32", a, one]]

`statements` and `expressions` turn those lists into closures. All threads of a launch run in
lockstep, so each value is either one Python number for all running threads, or a NumPy array with
an element for each of them (`threads`). Host code is the case of one thread. A pointer is an
integer that names an allocation and an offset, so every access is checked (`memory`). `library/`
has the functions that the parser's headers only declare, and `summing_loops` a shortcut for prefix
sums.

`declarations` finds operators' Python signatures without a parser. The source scan uses it too, so
this file imports nothing.
"""
