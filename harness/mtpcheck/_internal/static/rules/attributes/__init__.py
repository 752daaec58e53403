"""The `missing-attribute` rule, which is part of the `calls` check.

Start with `check`, which finds the suspect reads, and `judge`, which decides on each.
`class_members` and `module_members` say what a receiver may have, and `writes` what it can take.
"""
