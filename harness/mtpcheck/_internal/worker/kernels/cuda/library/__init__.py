"""The functions that the parser's headers declare without a body."""

from mtpcheck._internal.worker.kernels.cuda.library import (
    arithmetic,
    collectives,
    containers,
    runtime,
    tensors,
)
from mtpcheck._internal.worker.kernels.cuda.library.registry import BUILTINS, Builtin

__all__ = ["BUILTINS", "Builtin", "arithmetic", "collectives", "containers", "runtime", "tensors"]
