"""A class accuses a call only if it can be the receiver there. Each case stands beside its twin."""

import textwrap


def test_a_subclass_that_skips_a_working_parent_only_borrows_from_it(project):
    project.check("""
        class Runner:
            def __init__(self): ...
            def load(self):
                self.key(1, 2)  # warning: surplus-argument
            def replay(self):
                self.key(1, 2)  # error: surplus-argument
            def clear(self):
                self.drop(True)  # error: surplus-argument
            def key(self, size, label): ...
            def drop(self, everything): ...
        class Draft(Runner):
            def __init__(self): ...
            def step(self):
                self.replay()
            def key(self, size): ...
        class Other(Runner):
            def __init__(self):
                super().__init__()
            def drop(self): ...
    """)


def test_a_subclass_that_replaces_the_dispatch_by_name(project):
    project.check("""
        class Op:
            def run(self, device, x):
                return getattr(self, f"run_{device}")(x)
        class Rope(Op):
            def run_cpu(self, x):
                return self.plain(x, None)  # warning: surplus-argument
            def run_tpu(self, x):
                return self.fused(x, None)  # error: surplus-argument
            def plain(self, x, offsets): ...
            def fused(self, x, offsets): ...
        class Direct(Rope):
            def run(self, device, x):
                return self.plain(x)
            def plain(self, x): ...
        class Dispatched(Rope):
            def fused(self, x): ...
    """)


def test_each_holder_has_its_own_parts(project):
    project.check("""
        class Draft:
            def prepare(self, batch, ids=None): ...
        class Frozen(Draft):
            def prepare(self, batch): ...
        class Worker:
            @property
            def draft(self) -> Draft:
                return self._draft
        class Eagle(Worker):
            def __init__(self):
                self._draft = Draft()
            def step(self, batch):
                self.draft.prepare(batch, ids=1)
            def warm_up(self, batch):
                self.draft.prepare(batch, ids=1)  # error: unknown-argument
        class FrozenEagle(Eagle):
            def __init__(self):
                self._draft = Frozen()
            def step(self, batch): ...
    """)


def test_a_platform_class_that_missed_a_change_and_one_that_goes_its_own_way(project):
    project.check("""
        --- pkg/__init__.py
        --- pkg/base.py
        class Backend:
            def attend(self, q, save=True): ...
            def shape(self, blocks, quant=None): ...
            def store(self, layer, keys, scales): ...
        def use(backend: Backend):
            backend.shape(1, quant=2)  # error: unknown-argument
            backend.attend(1, False)
            backend.store(1, 2, 3)
        --- pkg/npu.py
        from pkg.base import Backend
        class Npu(Backend):
            def attend(self, q, *, ratio=0, sink=None, save=True): ...
            def shape(self, blocks): ...
            def store(self, layer, packed): ...
    """)


def test_a_platform_class_in_another_branch_of_the_family(project):
    project.check("""
        --- pkg/__init__.py
        --- pkg/base.py
        class Method: ...
        class Linear(Method):
            def apply(self, layer, x):
                raise NotImplementedError
        class Experts(Method):
            def apply(self, layer, x, gate): ...
        class Int4(Method):
            def apply(self, layer, x, gate): ...
        class Int8(Method):
            def apply(self, layer, x, gate): ...
        def route(method: Method):
            method.apply(1, 2, 3)  # warning: surplus-argument
        --- pkg/dcu.py
        from pkg.base import Linear
        class DcuLinear(Linear):
            def apply(self, layer, x): ...
    """)


def test_a_choice_by_the_creator_gives_objects_different_parts(project):
    project.check("""
        class Plain:
            def multiply(self, x, dtype): ...
        class Fused:
            def multiply(self, x): ...
        class ByRole:
            def __init__(self, role):
                if role == "up":
                    self.kernel = Fused()
                else:
                    self.kernel = Plain()
            def up(self, x):
                self.kernel.multiply(x)  # warning: missing-argument
        class BySetting:
            def __init__(self, config):
                if config.kind == "fused":
                    self.kernel = Fused()
                else:
                    self.kernel = Plain()
            def up(self, x):
                self.kernel.multiply(x)  # error: missing-argument
    """)


def test_what_one_caller_passes_is_not_all_that_can_come(project):
    project.check("""
        class Slots:
            def release(self, index, owned=False): ...
        class Simple:
            def release(self, index): ...
        class Storage:
            def __init__(self, slots):
                self.slots = slots
                self.spare = Simple()
            def clear(self):
                self.slots.release(0, owned=True)  # warning: unknown-argument
                self.spare.release(0, owned=True)  # error: unknown-argument
        Storage(Simple())
    """)


def test_a_test_may_expect_the_error_of_what_it_defines(project):
    project.check("""
        --- lib.py
        def shared(a): ...
        --- test_lib.py
        from dataclasses import dataclass
        from lib import shared
        def test_frozen():
            @dataclass(frozen=True)
            class Local:
                x: int
                def __post_init__(self):
                    self.x = 2  # warning: frozen-field
            Local()  # warning: missing-argument
            shared()  # error: missing-argument
    """)


def test_a_callee_that_cannot_take_the_call_writes_to_nothing(project):
    project.check("""
        class Method:
            def apply(self, x, bias):
                return x + bias
        class Experts(Method):
            def apply(self, batch):
                batch.ids[:] = 0
                return batch.ids + 1
        def project(method: Method, x):
            kept = x
            method.apply(x, None)  # warning: surplus-argument
            return kept
    """)


def test_a_limit_that_was_met_on_the_way_does_not_spoil_a_later_answer(project):
    chain = "".join(f"def level_{n + 1}():\n    return level_{n}()\n" for n in range(12))
    project.check(
        "class Pool:\n    def take(self, count): ...\ndef level_0():\n    return Pool()\n"
        f"{chain}def far():\n    level_12().take(1)\n    level_9().take(1)\n"
        "def near():\n    level_3().take()  # error: missing-argument\n"
    )


def test_the_one_class_of_many_that_breaks_their_contract(project):
    kin = "".join(
        f"class Pool{n}(Pool):\n    def save(self, rows, state): ...\n"
        "    def load(self, rows, state): ...\n"
        for n in range(4)
    )
    project.check(
        textwrap.dedent("""
            class Pool:
                def save(self, rows, state):
                    raise NotImplementedError
                def load(self, rows, state):
                    raise NotImplementedError
            class Behind(Pool):
                def save(self, rows): ...
            class Inner(Pool):
                def load(self, rows): ...
                def save(self, rows, state):
                    raise NotImplementedError("it holds no state")
            def offload(pool: Pool):
                pool.save(1, 2)  # error: surplus-argument
            def restore(pool: Pool):
                pool.load(1, 2)  # warning: surplus-argument
        """)
        + kin
    )


def test_an_annotated_attribute_that_is_built_in_place_is_of_that_class(project):
    project.check("""
        class GpuRunner:
            def insert(self, tasks, count): ...
        class HpuRunner:
            def insert(self, tasks): ...
        class Worker:
            def __init__(self):
                self.runner: HpuRunner = HpuRunner()
            def prepare(self, tasks):
                self.runner.insert(tasks, count=1)  # error: unknown-argument
    """)


def test_a_method_that_is_only_ever_called_on_other_classes(project):
    project.check("""
        class Interpreter:
            def boxed(self):
                self.run(env={})  # warning: unknown-argument
            def traced(self):
                self.run(env={})  # error: unknown-argument
            def run(self, env=None): ...
        class Folder(Interpreter):
            def run(self): ...
        Interpreter().boxed()
        Interpreter().traced()
        Folder().traced()
    """)


def test_a_branch_for_an_option_that_the_subclass_never_passes(project):
    project.check("""
        class Images:
            def prepare(self, image, convert=False):
                if convert:
                    self.to_rgb(image, layout=0)  # warning: unknown-argument
            def resize(self, image, convert=False):
                if convert:
                    self.to_rgb(image, layout=0)  # error: unknown-argument
            def to_rgb(self, image, layout): ...
        class Videos(Images):
            def decode(self, frame):
                self.prepare(frame)
                self.resize(frame, convert=True)
            def to_rgb(self, video): ...
    """)


def test_a_super_that_names_the_parent_passes_over_it(project):
    project.check("""
        class Root:
            def forward(self): ...
        class Sparse(Root):
            def __init__(self):
                self.layers = set()
            def forward(self):
                return self.layers
        class Past(Sparse):
            def __init__(self): ...
            def forward(self):
                return super(Sparse, self).forward()
        class Through(Sparse):
            def __init__(self): ...  # error: skipped-base
            def forward(self):
                return super().forward()
    """)
