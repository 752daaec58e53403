"""The source checks, which read an engine's code without importing or running it.

Start with `scan`. Each subpackage uses only those below it:

    incremental    runs the rules in batches, and reuses the results that are still valid
    rules          the `calls`, `aliasing` and `init` checks
    infer          what an expression may hold, and which functions a call may reach
    index          the modules, classes and functions of a tree
    parse          one Python file, read into a summary
"""
