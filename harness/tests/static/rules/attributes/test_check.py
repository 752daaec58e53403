import pytest

from mtpcheck._internal.static.incremental import batches

READER = """
--- pkg/__init__.py
--- pkg/layers.py
class Layer:
    def __init__(self): self.width = 1
--- pkg/other.py
from pkg.layers import Layer
--- pkg/user.py
from pkg.layers import Layer
def run(layer: Layer):
    return layer.scale
"""


@pytest.mark.parametrize(
    ("path", "addition"),
    [
        ("pkg/layers.py", "    def load(self): self.scale = 1"),
        ("pkg/layers.py", "    def load(self, key): setattr(self, key, 1)"),
        ("pkg/other.py", "def load(layer): layer.scale = 1"),
        ("pkg/other.py", "def load(layer): layer.register_buffer('scale', 1)"),
        ("pkg/other.py", "def load(layer: Layer, key): setattr(layer, key, 1)"),
        ("pkg/other.py", "class Scaled(Layer): scale = 1"),
    ],
)
def test_the_cache_notices_an_attribute_that_another_file_adds_or_drops(
    project, monkeypatch, path, addition
):
    monkeypatch.setattr(batches, "FILES_IN_A_BATCH", 1)
    project.write(READER)
    assert project.locations() == [("pkg/user.py", 3)]
    original = (project.root / path).read_text()
    (project.root / path).write_text(f"{original}{addition}\n")
    assert project.locations() == []
    (project.root / path).write_text(f"{original}# the same, but not in the cache\n")
    assert project.locations() == [("pkg/user.py", 3)]


def test_a_known_read_stays_known_when_its_function_is_renamed(project, reported_errors):
    project.write(READER)
    project.commit()
    project.edit("pkg/user.py", "def run(", "def forward(")
    assert reported_errors(".", "--since", "HEAD") == []
    project.edit("pkg/user.py", "layer.scale", "layer.scale, layer.bias")
    assert reported_errors(".", "--since", "HEAD") == [("pkg/user.py", 3)]


def test_networks_and_models_have_what_their_library_gives_them(project):
    project.check("""
        import msgspec, pydantic
        from torch import nn
        class Draft(nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("mask", None)
            def forward(self):
                self.training, self.mask, self.named_parameters(), self.state_dict()
                return self.lm_head  # error: missing-attribute
        class Reply(pydantic.BaseModel):
            error: str
        class Loose(pydantic.BaseModel):
            model_config = pydantic.ConfigDict(extra="allow")
        class Params(msgspec.Struct):
            seed: int
        def fill(reply: Reply, loose: Loose, params: Params):
            reply.error = loose.anything = params.seed = reply.model_dump()
            reply.message = ""  # error: missing-attribute
            params.top_k = 1  # error: missing-attribute
    """)


def test_a_finding_suggests_the_name_that_is_meant(project):
    run = project.check("""
        class Cache:
            num_blocks = 1
        Cache().num_block  # error: missing-attribute
    """)
    assert run.findings[0].notes[-1].text == "perhaps 'num_block' is meant to be 'num_blocks'"


def test_a_fallback_for_a_library_s_class_only_gives_a_warning(project):
    project.check("""
        --- bundled.py
        class Adapter:
            a = b = c = 1
        class Own(Adapter): ...
        --- main.py
        from bundled import Own
        try:
            from library import Adapter
        except ImportError:
            from bundled import Adapter
        def run():
            adapter, own = Adapter(), Own()
            print(adapter.a, adapter.b, adapter.c, adapter.newer)  # warning: missing-attribute
            print(own.a, own.b, own.c, own.newer)  # error: missing-attribute
    """)
