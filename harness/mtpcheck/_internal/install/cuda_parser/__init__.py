"""Parses CUDA C++ with libclang, and lowers each function to plain data for the interpreter.

Nothing is compiled, and no CUDA toolkit is read: `headers/` has our own declarations of the
libraries that operators use. The parser runs under mtpcheck's Python, in a process that a worker
starts when a function is not in the cache. So the engine's environment needs no libclang, and a
crash of libclang does not end the run.

Start at `service`. `unit` parses a file, and `damage` finds the functions that its compile errors
affect. A chain of subclasses does the lowering: `expressions`, `initialisers`, `variables`,
`calls`, `statements` and `functions`. `worker/kernels/cuda/` describes the lowered form, and runs
it.

A "cursor" is libclang's word for a node of the syntax tree. A "place" is something that can be
assigned to, and a "slot" is the storage of one local variable. To "refuse" a construct is to raise
`UnknownConstructError`, which makes the law `not-run` if the construct is reached.
"""
