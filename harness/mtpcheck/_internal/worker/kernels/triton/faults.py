"""What can go wrong in a kernel, and how to find the kernel's line at which it did."""

import linecache
import sys
import traceback
from pathlib import Path
from types import FrameType, TracebackType

from mtpcheck._internal.worker.fault_record import Fault, Site
from mtpcheck._internal.worker.trace import TRACE

#: A frame of any other package, within a launch, is taken for a kernel's.
_LIBRARIES = ("mtpcheck", "numpy", "triton")


class StrayStoreError(IndexError):
    """A kernel writes outside the memory of the tensor that it points into."""


class MisalignedAddressError(ValueError):
    """A kernel uses an address that is not a multiple of its element's size."""


class InvalidKernelError(ValueError):
    """A kernel breaks a rule of the language, so that it would not compile."""


class NotInterpretedError(Exception):
    """A kernel uses something that the interpreter does not know. That is not a bug."""


def _is_kernel(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] not in _LIBRARIES


def _site(frame: FrameType, line: int) -> Site:
    """Return a kernel's line, with a path that starts at its top-level package."""
    path = Path(frame.f_code.co_filename)
    depth = len(frame.f_globals["__name__"].split(".")) + (path.stem == "__init__")
    return Site("/".join(path.parts[-depth:]), line, frame.f_code.co_name)


def report_stray_load(problem: str) -> None:
    """Note that the running statement reads outside its memory. The kernel goes on."""
    frame, line = next(
        pair for pair in traceback.walk_stack(sys._getframe()) if _is_kernel(pair[0])
    )
    source = linecache.getline(frame.f_code.co_filename, line).strip()
    TRACE.note_fault(Fault("out-of-bounds", problem, _site(frame, line), source))


def _last_kernel_entry(error: BaseException) -> TracebackType | None:
    entry, last = error.__traceback__, None
    while entry:
        if _is_kernel(entry.tb_frame):
            last = entry
        entry = entry.tb_next
    return last


def site_of(error: BaseException) -> Site | None:
    """Return the line of a kernel at which an exception was raised, if there is one."""
    entry = _last_kernel_entry(error)
    return _site(entry.tb_frame, entry.tb_lineno) if entry else None


def blaming_kernel(error: BaseException) -> BaseException:
    """End an exception's traceback at the kernel's own line, which makes it the engine's crash."""
    if entry := _last_kernel_entry(error):
        entry.tb_next = None
    return error
