"""Source checks on the index: calls, aliasing and init."""
