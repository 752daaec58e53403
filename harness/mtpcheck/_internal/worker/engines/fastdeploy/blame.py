"""Keeps the adapter's own shortcomings from being reported as crashes of FastDeploy.

An error that is raised in FastDeploy's code is a finding. But that code also fails when it calls a
stub with arguments that the stub lacks, or when it needs a GPU or a package that is not here.
"""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import NoReturn

from mtpcheck._internal.worker.engines.protocol import OperatorError, UnsupportedError
from mtpcheck._internal.worker.kernels.cuda.faults import FatalFaultError

#: How Paddle says that it has no GPU, or no CPU kernel for an operator.
_NEEDS_GPU = re.compile(
    r"(?i)compiled with (CUDA|GPU)|CUDA(Pinned)?Place|CPU[- ]only|Cannot use GPU"
    r"|kernel\b.*\bis not registered"
)
#: Python's message for wrong arguments begins with the qualified name of the function.
_WRONG_ARGUMENTS = re.compile(r"(\w+)[\w.<>]*\(\) (got|missing|takes) ")
#: The modules whose functions and classes FastDeploy calls in place of its own or Paddle's.
_STUB_MODULES = (
    "device", "engine", "expert_rank", "model_loaders", "runner", "weight_updates",
    "operators.framework",
)  # fmt: skip


class Absent:
    """Takes the place of a part of FastDeploy that the adapter does not run."""

    def __init__(self, part: str) -> None:
        self._part = part

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        raise UnsupportedError(f"FastDeploy uses {name} of {self._part}, which the adapter lacks")


@contextmanager
def shortcomings_as_unsupported() -> Iterator[None]:
    """Turn an error that the adapter or this machine has caused into `UnsupportedError`."""
    try:
        yield
    except (UnsupportedError, OperatorError, FatalFaultError):
        raise
    except Exception as error:
        if cause := _shortcoming(error):
            raise UnsupportedError(f"{cause}: {error!r:.300}") from error
        raise


@contextmanager
def errors_as_unsupported(what: str) -> Iterator[None]:
    """Surround a call whose arguments the adapter made up, so that no error in it is a finding."""
    try:
        yield
    except UnsupportedError:
        raise
    except Exception as error:
        raise UnsupportedError(f"the adapter cannot {what}: {error!r:.300}") from error


def _shortcoming(error: Exception) -> str | None:
    if isinstance(error, ModuleNotFoundError) and _package(error.name or "") != "fastdeploy":
        return "FastDeploy needs a package that is not installed"
    owner = getattr(error, "obj", None)
    if isinstance(owner, ModuleType) and _package(owner.__name__) == "paddle":
        return "FastDeploy needs another build of Paddle"
    if _NEEDS_GPU.search(str(error)):
        return "FastDeploy needs more of a GPU than the stand-ins give"
    call = _WRONG_ARGUMENTS.match(str(error)) if isinstance(error, TypeError) else None
    if call and _is_stub(call[1]):
        return "FastDeploy calls a stand-in with arguments that it does not take"
    return None


def _package(module: str) -> str:
    return module.partition(".")[0]


def _is_stub(name: str) -> bool:
    modules = [f"{__package__}.{module}" for module in _STUB_MODULES]
    definitions = [getattr(sys.modules.get(module), name, None) for module in modules]
    return any(getattr(definition, "__module__", None) in modules for definition in definitions)
