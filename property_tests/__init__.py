"""Hypothesis properties of every engine, written with `mtpcheck.testing` alone. Copy from them.

Each file has a property, and then a test that shows it failing on an injected bug. `known_bugs`
lists what the real engines get wrong, and how the properties go on past it.
"""
