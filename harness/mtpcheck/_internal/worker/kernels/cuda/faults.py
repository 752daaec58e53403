"""The exceptions that end a call of interpreted code."""

from mtpcheck._internal.worker.fault_record import Fault


class FatalFaultError(Exception):
    """A fault after which the call cannot go on."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(f"{fault.site.function}() {fault.problem} ({fault.site})")
        self.fault = fault


class ThrownError(Exception):
    """The C++ throws an exception, so it refuses its arguments."""


class NotInterpretedError(Exception):
    """The code has reached something that the interpreter does not know. That is not a bug."""
