def test_a_receiver_is_inferred_through_assignments_factories_and_containers(project):
    project.check("""
        class Pool:
            def take(self, count): ...
        def make():
            return Pool()
        class Runner:
            def __init__(self, given):
                self.made = None
                self.given = given
                self.pools = [make() for _ in range(2)]
            def load(self):
                self.made = make()
            @property
            def first(self):
                return self.pools[0]
            def step(self, typed: "Pool | None"):
                self.made.take()  # error: missing-argument
                self.given.take()  # error: missing-argument
                self.first.take()  # error: missing-argument
                typed.take()  # error: missing-argument
                for _, pool in enumerate(self.pools):
                    pool.take()  # error: missing-argument
        Runner(Pool())
    """)


def test_a_class_is_found_by_a_dotted_name_in_a_string(project):
    project.check("""
        --- pkg/__init__.py
        --- pkg/backends.py
        class Backend: ...
        class Flash(Backend):
            def cache_shape(self, blocks, quant=None): ...
        class Slow(Backend):
            def cache_shape(self, blocks): ...
        --- pkg/use.py
        import importlib
        def resolve(name):
            module, _, attribute = name.rpartition(".")
            return getattr(importlib.import_module(module), attribute)
        def choose(fast):
            return "pkg.backends.Flash" if fast else "pkg.backends.Slow"
        def shape(fast):
            return resolve(choose(fast))().cache_shape(4, quant="int8")  # error: unknown-argument
    """)


def test_a_type_variable_takes_the_class_that_a_subclass_gives_it(project):
    project.check("""
        from typing import Generic, TypeVar
        class Info: ...
        class Audio(Info):
            def tokens(self, samples): ...
        class Image(Info):
            def tokens(self): ...
        T = TypeVar("T", bound=Info)
        class Processor(Generic[T]):
            def __init__(self, info: T):
                self.info = info
        class AudioProcessor(Processor[Audio]):
            def count(self):
                self.info.tokens(3)
                self.info.tokens()  # error: missing-argument
    """)


def test_an_annotated_attribute_that_is_constructed_in_place_has_exactly_that_class(project):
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


def test_a_type_alias_may_name_a_tuple_of_any_length(project):
    project.check("""
        Runs = dict[int, tuple[int, ...]]
        Pairs = dict[int, tuple[int, int]]
        def read(runs: Runs, pairs: Pairs):
            a, b, c = runs[0]
            a, b, c = pairs[0]  # error: unpack-count
    """)


def test_an_inherited_assignment_runs_the_subclass_s_factory_method(project):
    project.check("""
        class Scheduler:
            def admit(self, request): ...
        class Tiered(Scheduler):
            tiers = 2
            def admit(self, request, hashes=None): ...
        class Connector:
            def __init__(self, active):
                self.scheduler = self.make() if active else None
                self.spare: Scheduler = self.make()
            def make(self):
                return Scheduler()
        class Overrides(Connector):
            def make(self):
                return Tiered()
            def admit(self):
                self.scheduler.admit(1, 2)
                self.spare.admit(1, 2)
                return self.scheduler.tiers
        class Inherits(Connector):
            def admit(self):
                self.scheduler.admit(1, 2)  # error: surplus-argument
    """)
