"""Receivers without a type, and calls that fail for only some classes."""


def notes(finding):
    return {note.label: note.text for note in finding.notes}


def test_assignments_factories_and_containers(project):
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


def test_sibling_calls_tell_which_registered_class_is_meant(project):
    run = project.check("""
        from torch import nn
        MODELS = {}
        def register(cls):
            MODELS[cls.__name__] = cls
            return cls
        @register
        class Target(nn.Module):
            def forward(self, ids): ...
            def logits(self, hidden): ...
        @register
        class Draft(nn.Module):
            def forward(self, ids, previous): ...
            def logits(self, hidden, meta): ...
        def load(name) -> nn.Module:
            return MODELS[name]()
        class Runner:
            def __init__(self, name):
                self.model = load(name)
            def step(self, ids):
                return self.model.logits(self.model(ids))
        class Proposer:
            def __init__(self, name):
                self.model = load(name)
            def propose(self, ids, previous, meta):
                hidden = self.model(ids, previous)
                self.model.logits(hidden, meta=meta)
                if meta.wants_first:
                    self.model.logits(previous)  # error: missing-argument
    """)
    assert notes(run.findings[0])["fails for"] == "Draft"
    assert notes(run.findings[0])["binds for"] == "Target"


def test_a_call_that_drops_what_the_one_before_it_passes(project):
    project.check("""
        MODELS = {}
        def register(cls):
            MODELS[cls.__name__] = cls
            return cls
        @register
        class Target:
            def logits(self, hidden, meta=None): ...
        @register
        class Draft:
            def logits(self, hidden, meta): ...
        class Proposer:
            def __init__(self, name):
                self.model = MODELS[name]()
            def propose(self, hidden, meta):
                self.model.logits(hidden, meta=meta)
                if meta.wants_first:
                    self.model.logits(hidden)  # error: missing-argument
    """)


def test_an_override_that_missed_a_new_parameter(project):
    run = project.check("""
        class Method:
            def apply(self, x):
                return self.compute(x, None)  # error: surplus-argument
            def compute(self, x, hook): ...
            def load(self, state, rearrange=False):
                raise NotImplementedError
        class Current(Method):
            def load(self, state, rearrange=False): ...
        class Behind(Method):
            def compute(self, x): ...
            def load(self, state): ...
        class Apart(Method):
            def apply(self, x):
                return self.compute()
            def compute(self): ...
        def restore(method: Method, state):
            method.load(state, rearrange=True)  # error: unknown-argument
    """)
    assert [notes(finding)["fails for"] for finding in run.findings] == ["Behind", "Behind"]


def test_a_class_that_is_named_in_a_string(project):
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


def test_keys_and_branches_rule_classes_out(project):
    project.check("""
        class Local:
            def connect(self, device): ...
        class Remote:
            def connect(self, host, port): ...
        class Messenger:
            def __init__(self, kinds, kind):
                self.links = {}
                for each in kinds:
                    if each == "local":
                        self.links[each] = Local()
                    elif each == "remote":
                        self.links[each] = Remote()
                self.kind = kind
                if self.kind == "local":
                    self.link = Local()
                else:
                    self.link = Remote()
            def good(self, anything):
                self.links["remote"].connect("host", 1)
                if self.kind == "local":
                    self.link.connect(0)
                if isinstance(anything, Remote):
                    anything.connect("host", 1)
            def bad(self):
                self.links["remote"].connect(0)  # error: missing-argument
                if self.kind == "local":
                    self.link.connect("host", 1)  # error: surplus-argument
    """)


def test_an_abstract_signature_does_not_count_against_its_implementations(project):
    project.check("""
        from abc import ABC, abstractmethod
        class Config(ABC):
            @abstractmethod
            def method_for(self, layer, prefix): ...
        class Int8(Config):
            def method_for(self, layer): ...
        def build(config: Config, layer):
            config.method_for(layer)
            config.method_for()  # error: missing-argument
    """)


def test_a_type_variable_takes_the_subclass_argument(project):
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


def test_a_name_alone_is_no_proof(project):
    run = project.check("""
        class BlockManager:
            def free_blocks(self, request): ...
            def update(self, a, b, c): ...
        def release(thing, block_manager, table):
            thing.free_blocks()  # warning: missing-argument
            block_manager.free_blocks()  # error: missing-argument
            table.update({})
    """)
    assert run.stats["unresolved"] == 2


def test_a_namesake_is_only_suspected_if_the_call_resembles_it(project):
    project.check("""
        class Kernel:
            def launch(self, spec, inputs): ...
            def free_blocks(self, request, now): ...
        def run(first, second, third, fourth, fifth, spec, handle):
            first.launch(spec)  # warning: missing-argument
            second.launch(inputs=1)  # warning: missing-argument
            third.launch(grid=1, block=2, inputs=3)
            fourth.launch()
            fifth.free_blocks(handle)
    """)


def test_an_alternative_that_has_a_call_of_its_own(project):
    project.check("""
        def short(a): ...
        def long(a, b): ...
        def both(flag):
            step = long if flag else short
            step(1, 2) if flag is True else step(1)
        def one(flag):
            step = long if flag else short
            step(1)  # warning: missing-argument
    """)


def test_one_of_a_large_family_may_need_more_to_be_built(project):
    project.check("""
        class Parser:
            def __init__(self, text): ...
        class A(Parser): ...
        class B(Parser): ...
        class C(Parser): ...
        class Special(Parser):
            def __init__(self, text, grammar): ...
        TABLE = {"a": A, "b": B, "c": C, "plain": Parser, "special": Special}
        def any_of(kind: type[Parser]):
            kind("text")
        def registered(name):
            TABLE[name]("text")  # warning: missing-argument
    """)
