"""The test cases of the laws, as frozen dataclasses that can drive any engine.

Each law has a module with its scenario type. A scenario can describe itself and propose simpler
versions of itself for shrinking. Start with `protocols`, which defines that interface.
`capabilities` describes what an engine can do, and `search.plans` generates the scenarios.

Replay files store scenarios as JSON, so the names of their fields are part of a file format.
"""
