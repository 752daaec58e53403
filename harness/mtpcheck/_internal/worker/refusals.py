"""Describes an error that is no fault of the engine's, for a check that is `not-run`."""

import traceback
from pathlib import Path


def cause_of_refusal(error: BaseException) -> str:
    """Describe an exception in one line, with the place that raised it."""
    if type(error).__name__ in ("UnsupportedError", "MissingError", "UsageError"):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    frame = [frame for frame in frames if not frame.filename.startswith("<")][-1]
    place = "/".join(Path(frame.filename).parts[-3:])
    message = " ".join(str(error).split())[:400]
    return f"{type(error).__name__}: {message} ({place}:{frame.lineno})"
