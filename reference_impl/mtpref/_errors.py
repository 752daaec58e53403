"""What the engine raises on bad input."""

from mtpref._outputs import RequestOutput


class CheckpointError(ValueError):
    """A checkpoint cannot be loaded. The message names the file, setting or weight."""


class RequestError(ValueError):
    """A request was refused. The engine and its other requests are unharmed.

    From `generate`, `outputs` has an entry for every prompt: the others ran to their end.
    """

    def __init__(self, message: str, outputs: list[RequestOutput] | None = None) -> None:
        super().__init__(message)
        self.outputs = outputs or []
