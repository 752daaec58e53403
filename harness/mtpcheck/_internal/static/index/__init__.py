"""Gathers the summaries of a source tree, and resolves imports between them.

Start with `index.Index`, the tree as a whole, and `entities`, its modules, classes and functions.
`discover` finds the files, and `load` gets their summaries through the `cache`. The index logs
which of its parts are read (`access_log`), which is what makes incremental scans possible.
"""
