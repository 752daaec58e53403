"""Sends a step's output with the checkout's own C++, when that is not what a stand-in follows.

The sending and the receiving operator agree on a layout, which changes between commits. So both are
interpreted, one right after the other. They loop over a whole message on the host, which takes
longer than the rest of a step; that is why `output` has stand-ins for the known versions.
"""

from typing import Any

import numpy as np
import paddle

from mtpcheck._internal.worker.engines.fastdeploy.operators.declared import Declared
from mtpcheck._internal.worker.engines.fastdeploy.operators.interpreted import InterpretedOperator
from mtpcheck._internal.worker.engines.fastdeploy.operators.output import (
    LOGPROBS_PER_TOKEN,
    OUTPUT_QUEUE,
    Message,
)
from mtpcheck._internal.worker.engines.fastdeploy.operators.tensors import copied, to_tensor
from mtpcheck._internal.worker.engines.protocol import Array
from mtpcheck._internal.worker.kernels.cuda.program import Program
from mtpcheck._internal.worker.trace import TRACE

#: More elements than any of the token processor's buffers has.
_BUFFER_SIZE = 1 << 17
_NOT_WRITTEN = -123_456


class ChangedOutputOperator:
    """The callable that FastDeploy gets in place of one sending operator."""

    def __init__(self, sender: Declared, receiver: Declared, program: Program) -> None:
        self.__name__, self._machine = sender.declaration.name, program.machine
        self._send = InterpretedOperator(sender, program)
        self._receive = InterpretedOperator(receiver, program)
        self._parameters = receiver.parameters

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        # A stand-in reports no faults. If these did, every edit would make old ones look new.
        faults = dict(TRACE.faults)
        self._send(*map(_on_host, args), **{key: _on_host(kwargs[key]) for key in kwargs})
        while self._machine.messages:
            OUTPUT_QUEUE.append(self._next_message())
        TRACE.faults.clear()
        TRACE.faults.update(faults)

    def _next_message(self) -> Message:
        """Call the receiver as the token processor of rank 0 does, without waiting."""
        dtypes = iter((np.int64, np.float32, np.int64))
        buffers, arguments = [], list[Any]()
        for name, kind in zip(self._parameters, self._receive.parameter_kinds, strict=True):
            if kind == "tensor":
                buffers.append(to_tensor(np.full(_BUFFER_SIZE, _NOT_WRITTEN, next(dtypes))))
                arguments.append(buffers[-1])
            else:
                arguments.append(LOGPROBS_PER_TOKEN - 1 if "k" in name.split("_") else 0)
        self._receive(*arguments)
        return Message(*(_written_part(copied(buffer)) for buffer in buffers))


def _on_host(value: Any) -> Any:
    return value.cpu() if isinstance(value, paddle.Tensor) else value


def _written_part(buffer: Array) -> Array:
    is_written = buffer != _NOT_WRITTEN
    end = np.flatnonzero(is_written).max(initial=-1) + 1
    return np.where(is_written[:end], buffer[:end], 0)
