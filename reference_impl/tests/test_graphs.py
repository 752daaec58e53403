"""What CUDA graphs need of a step, checked with no GPU."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from mtpref import SamplingParams
from mtpref._config import EngineConfig
from mtpref.engine._graphs import Graphs
from mtpref.engine._request import Request
from mtpref.engine._runner import ModelRunner
from mtpref.engine._scheduler import Scheduler
from mtpref.engine._shape import StepShape
from mtpref.models._model import Model
from mtpref.models._weights import Weights
from mtpref_testkit.judging import Tally, check_schedule
from mtpref_testkit.schedules import EVERY_FEATURE


class Recording(TorchDispatchMode):
    """Stands in for a CUDA graph: the same operators on the same memory, with no Python."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        self.calls.append((operator, args, kwargs or {}, tree_leaves(result)))
        return result

    def replay(self):
        for operator, args, kwargs, outputs in self.calls:
            for static, new in zip(outputs, tree_leaves(operator(*args, **kwargs)), strict=True):
                if static.data_ptr() != new.data_ptr():
                    static.copy_(new)


def test_replayed_steps_equal_the_oracle(subjects, monkeypatch):
    """A host value baked into a step, or a buffer that moved, would show on a replay."""
    tally = Tally()

    def capture(graphs, step):
        with Recording() as recording:
            static = step()

        def replay():
            tally.counts["replays"] += 1
            recording.replay()
            return static

        return static, replay

    monkeypatch.setattr(Graphs, "can_capture", True)
    monkeypatch.setattr(Graphs, "capture", capture)
    monkeypatch.setattr("mtpref.engine._graphs._MAX_GRAPHS", 3)
    for seed in range(3000, 3018):
        print("schedule", seed)
        roomy = {"max_num_seqs": 8, "num_blocks": 400, "max_prefill_tokens": 64}
        check_schedule(seed, subjects, tally, graphs=True, **roomy)
    assert tally.counts["replays"] > 30
    assert tally.counts["padded steps"] > 10


@pytest.mark.parametrize(
    "params", [SamplingParams(temperature=0), EVERY_FEATURE], ids=["greedy", "all"]
)
@pytest.mark.parametrize("index", [0, -1], ids=["built-in", "experts"])
def test_a_step_reads_nothing_back(subjects, index, params):
    """Tensors on the meta device have no values, so any read of one raises."""
    subject = subjects[index]
    config = EngineConfig(device="meta", num_speculative_tokens=3, num_mtp_layers=2)
    runner = ModelRunner(Model(subject.config, Weights(subject.source)).to("meta"), config)
    scheduler = Scheduler(config, subject.config.groups)
    for name in "ab":  # a prefill, and then a decode beside a prefill
        scheduler.add(Request(name, [5, 17, 3, 4, 1], params))
        plan = scheduler.schedule()
        runner._update_batch(plan)
        tensors = runner.run_step(StepShape.of(list(plan.scheduled.values())))
    assert tensors.drafts.token_ids.shape == torch.Size([2, 3])
    with pytest.raises(NotImplementedError):
        tensors.sampled.token_ids.tolist()
