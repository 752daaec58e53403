"""CUDA graphs of whole decode steps: verification and every draft pass in one launch."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch

from mtpref._config import EngineConfig
from mtpref.engine._readback import StepTensors
from mtpref.engine._shape import StepShape

Step = Callable[[], StepTensors]
_MAX_GRAPHS = 64


class Graphs:
    def __init__(self, config: EngineConfig) -> None:
        self.config = config
        self.replays: OrderedDict[StepShape, Step] = OrderedDict()  # least recently used first

    @property
    def can_capture(self) -> bool:
        """On a CPU the padded step runs as it is."""
        return self.config.device.startswith("cuda")

    @cached_property
    def _memory(self) -> dict[str, Any]:
        """The graphs share their memory, as a step's output is copied out before the next runs."""
        stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        return {"pool": torch.cuda.graph_pool_handle(), "stream": stream}

    def pad(self, shape: StepShape) -> StepShape:
        """Round a decode step up to powers of two, so that a few graphs serve all steps."""
        num_reqs = min(_power_of_two(shape.num_reqs), self.config.max_num_seqs)
        return replace(
            shape,
            num_reqs=num_reqs,
            num_decodes=num_reqs,
            num_tokens=num_reqs * self.config.decode_len,
            max_seq_len=min(_power_of_two(shape.max_seq_len), self.config.row_len),
        )

    def run(self, run_step: Callable[[StepShape], StepTensors], shape: StepShape) -> StepTensors:
        """Run a padded step. What it returns is overwritten by the next."""
        if shape in self.replays:
            self.replays.move_to_end(shape)
            return self.replays[shape]()
        if not self.can_capture:
            return run_step(shape)
        tensors, self.replays[shape] = self.capture(lambda: run_step(shape))
        if len(self.replays) > _MAX_GRAPHS:
            self.replays.popitem(last=False)
        return tensors

    def capture(self, step: Step) -> tuple[StepTensors, Step]:
        """Run a step once, and return its result and a way to replay it."""
        # A step changes the batch, so there can be no trial run. The real one warms the kernels
        # up, and capturing then records the step without running it.
        tensors = step()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, **self._memory):
            static = step()

        def replay() -> StepTensors:
            graph.replay()
            return static

        return tensors, replay


def _power_of_two(n: int) -> int:
    return 1 << (n - 1).bit_length()
