"""Parses CUDA C++ with libclang, and turns each function into plain data for the interpreter.

Nothing is compiled, and no CUDA toolkit is read: `headers/` has our own declarations of the
libraries that operators use. The parser runs under mtpcheck's Python, in a process that a worker
starts when a function is not in the cache. So the engine's environment needs no libclang, and a
crash of libclang ends no run.

Start at `service`. `unit` parses a file, and `damage` tells which functions its errors affect. A
chain of classes lowers a function, each adding to the one before: `expressions`, `initialisers`,
`variables`, `calls`, `statements` and `functions`. `worker/kernels/cuda/` describes the form that
they produce, and runs it.
"""
