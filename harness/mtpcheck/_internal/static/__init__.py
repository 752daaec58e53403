"""The index of a source tree: modules, classes, signatures, and who holds what."""
