"""A call that fails for a class is only an error if that class can reach it.

Most tests pair a case that is only a warning with a similar one that is an error.
"""


def test_a_subclass_that_skips_its_parents_constructor_only_runs_what_it_calls(project):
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


def test_a_subclass_that_overrides_the_dispatcher_may_not_run_inherited_variants(project):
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


def test_a_class_only_counts_where_its_holder_runs_the_calling_method(project):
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


def test_a_method_that_is_only_called_on_other_classes_gives_a_warning(project):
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


def test_a_branch_for_an_option_that_the_subclass_never_passes_gives_a_warning(project):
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


def test_super_with_the_parent_as_its_argument_skips_the_parent(project):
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
