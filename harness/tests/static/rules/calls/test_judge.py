"""Calls that fail for only some of the classes that the receiver may have."""


def notes(finding):
    return {note.label: note.text for note in finding.notes}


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


def test_leaving_out_what_the_previous_call_passes_is_an_error(project):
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


def test_an_alternative_is_not_reported_if_another_call_fits_it(project):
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


def test_one_class_of_a_large_hierarchy_may_need_more_constructor_arguments(project):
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
            TABLE[name]("text")  # error: missing-argument
    """)
