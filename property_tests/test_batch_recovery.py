"""However a batch's rows move, each request keeps its own state and gets its own output."""

import pytest
from hypothesis import seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from mtpcheck.testing import BatchScenario, Op

from .engines import examples
from .known_bugs import avoided, ignored

NAMES = "ABCDEFGHIJKL"
MAX_RUNNING = 5
phases = st.sampled_from(["prefill", "decode"])


class BatchMachine(RuleBasedStateMachine):
    """A scheduler that admits, removes and reorders requests, and then reads a step's outputs.

    The rules only record what they do. The engine plays the record from an empty batch, and the law
    checks every field of every request after each operation.
    """

    def __init__(self, engine, ignore=(), recovers_moved_rows=True):
        super().__init__()
        self.engine, self.ignore, self.recovers_moved_rows = engine, ignore, recovers_moved_rows
        self.ops, self.running, self.preempted, self.unused = [], [], [], list(NAMES)
        self.reorders = False
        # vLLM's outputs carry their request ids, so it has nothing to recover.
        one_output = (Op("add", request="A"), Op("condense"), Op("recover", counts=(1,)))
        self.has_recovery = engine.supports(BatchScenario(ops=one_output))

    @initialize(reorders=st.sampled_from([True, False]), first=st.tuples(phases, phases, phases))
    def start(self, reorders, first):
        # It takes three requests to tell a permutation from its inverse.
        self.reorders = reorders
        for phase in first:
            self.add(phase, plain=False)

    @precondition(lambda self: self.unused and len(self.running) < MAX_RUNNING)
    @rule(phase=phases, plain=st.booleans())
    def add(self, phase, plain):
        self.enter(Op("add", request=self.unused.pop(0), phase=phase, plain=plain))

    @precondition(lambda self: self.preempted and len(self.running) < MAX_RUNNING)
    @rule(phase=phases)
    def resume(self, phase):
        self.enter(Op("resume", request=self.preempted.pop(0), phase=phase))

    @precondition(lambda self: len(self.running) > 1)
    @rule(kind=st.sampled_from(["finish", "abort", "preempt"]), data=st.data())
    def remove(self, kind, data):
        name = data.draw(st.sampled_from(self.running))
        self.running.remove(name)
        if kind == "preempt":
            self.preempted.append(name)
        self.ops += [Op(kind, request=name), Op("condense")]

    @rule()
    def reorder(self):
        """The engine itself decides where the prefills and the decodes go."""
        self.ops.append(Op("reorder"))

    @precondition(lambda self: self.reorders and len(self.running) > 1)
    @rule(data=st.data())
    def swap(self, data):
        one, other, *_ = data.draw(st.permutations(self.running))
        self.ops.append(Op("swap", request=one, other=other))

    @precondition(
        lambda self: self.has_recovery and (self.recovers_moved_rows or not self.reorders)
    )
    @rule(logprobs=st.booleans(), data=st.data())
    def recover(self, logprobs, data):
        """Each request gains some tokens, which must come back in the scheduler's order."""
        counts = tuple(data.draw(st.integers(1, 3)) for _ in self.running)
        self.ops.append(Op("recover", counts=counts, logprobs=logprobs))

    def enter(self, op):
        self.running.append(op.request)
        self.ops += [op, Op("condense")]

    def teardown(self):
        if self.ops:
            scenario = BatchScenario(ops=tuple(self.ops), reorder=self.reorders)
            self.engine.check(scenario, ignore=self.ignore)


def run_machine(engine, **options):
    @seed(0)
    def machine():
        return BatchMachine(engine, ignore=ignored(engine, "batch"), **options)

    run_state_machine_as_test(machine, settings=settings(examples(12), stateful_step_count=15))


def test_requests_keep_their_rows_and_recover_their_outputs(mtpcheck_engine):
    is_broken = "recovery after a reorder" in avoided(mtpcheck_engine, "batch")
    run_machine(mtpcheck_engine, recovers_moved_rows=not is_broken)


def test_it_fails_if_recovery_applies_the_permutation_again(reference_with_bug):
    engine = reference_with_bug("engine/_recovery.py", "batch_index.argsort()", "batch_index")
    with pytest.raises(AssertionError, match=r"error\[batch/"):
        run_machine(engine)


@pytest.mark.engine
def test_it_finds_the_crash_in_the_recovery_of_fastdeploy(engine_named):
    with pytest.raises(AssertionError, match="AttributeError in recover_batch_index"):
        run_machine(engine_named("fastdeploy"))
