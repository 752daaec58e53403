"""The laws: properties that every engine must have, checked by running the engine's own code.

There is a subpackage for each of `batch`, `metadata`, `decoding` and `sampling`. A law plays one
scenario at a time through a driver from `worker.engines.protocol`, and imports no engine. Start
with `base.Law`, and then read the `law` module of a subpackage.

This code runs under the engine's Python, so it uses only the standard library and NumPy.
"""
