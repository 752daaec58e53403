def test_a_skipped_constructor_is_only_reported_if_its_attributes_are_read(project):
    project.check("""
        class Worker:
            def __init__(self):
                self.steps = 1
                self.adaptive = False
                self.table = {}
            def draft(self):
                return self.steps
            def adapt(self):
                if self.adaptive:
                    return self.table
        class Calls(Worker):
            def __init__(self):  # error: skipped-base
                self.adaptive = False
            def run(self):
                return self.draft()
        class IsCalled(Worker):
            def __init__(self):  # error: skipped-base
                self.adaptive = False
        class Unused(Worker):
            def __init__(self):  # warning: skipped-base
                self.adaptive = False
        class Complete(Worker):
            def __init__(self):
                self.steps, self.adaptive = 2, False
            def run(self):
                return self.draft(), self.adapt()
        IsCalled().draft()
    """)


def test_a_constructor_may_take_over_the_state_of_another_object(project):
    project.check("""
        class Sampler:
            def __init__(self):
                self.seed = 1
            def __call__(self):
                return self.seed
        class Shares(Sampler):
            def __init__(self, base):
                self.__dict__ = base.__dict__
        class Copies(Sampler):
            def __init__(self, base):
                self.take(base)
            def take(self, base):
                vars(self).update(vars(base))
        class CopiesTooLittle(Sampler):
            def __init__(self):  # error: skipped-base
                vars(self).update(name="small")
    """)


def test_a_read_behind_a_feature_that_is_off_by_default_gives_a_warning(project):
    project.check("""
        class Model:
            writer = None
            def __init__(self):
                self.weight = 1
            def load(self, fuse):
                self.writer = print if fuse else None
            def project(self):
                return self.weight
            def forward(self):
                writer = self.writer
                if writer is not None:
                    writer(self.project())
        class MayFuse(Model):
            def __init__(self): ...  # warning: skipped-base
        class Fuses(Model):
            def __init__(self): ...  # error: skipped-base
            def load(self, fuse):
                self.writer = print
        class AlsoProjects(Model):
            def __init__(self): ...  # error: skipped-base
            def forward(self):
                if self.writer:
                    self.project()
                self.project()
    """)


def test_a_read_between_pipeline_stages_is_only_an_error_for_a_model_with_stages(project):
    project.check("""
        class Model:
            def __init__(self):
                self.split = False
            def forward(self, group):
                gather = not group.is_first_rank and self.split
                if not group.is_last_rank:
                    return self.split
        class Draft(Model):
            def __init__(self): ...  # warning: skipped-base
        class Staged(Model):
            def __init__(self, group):  # error: skipped-base
                if group.is_last_rank:
                    self.norm = group.make_norm()
        class Reads(Model):
            def __init__(self): ...  # error: skipped-base
            def forward(self, group):
                if not group.is_first_rank:
                    print(self.split)
                return self.split
    """)


def test_a_call_does_not_count_if_the_class_refuses_an_earlier_one(project):
    project.check("""
        SHARED = 1
        class Driver:
            def __init__(self):
                self.functions = {}
            def export(self):
                return self.functions
        class Limited(Driver):
            def __init__(self): ...  # warning: skipped-base
            def create(self, kind=0):
                if kind:
                    raise RuntimeError("not supported")
                return 1
        class Allowed(Limited):
            def __init__(self): ...  # error: skipped-base
        def share():
            limited, allowed = Limited(), Allowed()
            limited.create(SHARED)
            allowed.create(0)
            limited.export()
            allowed.export()
    """)
