"""Overrides that missed a change of signature."""

import textwrap


def notes(finding):
    return {note.label: note.text for note in finding.notes}


def test_an_override_that_missed_a_new_parameter_is_an_error(project):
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


def test_a_platform_override_is_only_an_error_if_it_resembles_its_base(project):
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


def test_a_platform_class_in_another_branch_of_the_hierarchy_gives_a_warning(project):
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


def test_the_only_class_that_breaks_an_abstract_signature_is_an_error(project):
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
