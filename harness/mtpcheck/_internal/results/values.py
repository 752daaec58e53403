"""Shortens a value from an engine, so that it fits into a finding's message."""

import numpy as np


def show(value: object, limit: int = 90) -> str:
    """Format a value in at most `limit` characters. NumPy's floats are rounded."""
    if isinstance(value, np.ndarray | np.generic):
        value = (value.astype(float).round(4) if value.dtype.kind == "f" else value).tolist()
    text = repr(value)
    return text if len(text) <= limit else f"{text[: limit - 3]}..."
