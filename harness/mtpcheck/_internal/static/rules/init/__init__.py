"""The `init` check: base constructors that run late, twice or never.

Start with `check`. `construction` lists the steps that constructing an instance takes, and
`skipped` handles the base constructors that never run.
"""
