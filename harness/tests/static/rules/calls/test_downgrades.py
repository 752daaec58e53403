import pytest


def test_a_class_that_is_passed_in_gives_a_warning_if_another_class_fits(project):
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


def test_a_failing_use_of_a_class_defined_inside_a_test_gives_a_warning(project):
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


def test_an_untyped_receiver_may_store_a_callable_under_the_name_of_a_method(project):
    project.check("""
        class Dense:
            def __call__(self, x): ...
        class FusedLayer:
            def shared_experts(self, x, order): ...
        class Block:
            def __init__(self):
                self.shared_experts = Dense()
        def run(moe_layer, x):
            moe_layer.shared_experts(x)  # warning: missing-argument
        def broken(moe_layer):
            moe_layer.shared_experts()  # error: missing-argument
    """)


@pytest.mark.parametrize(
    ("other_code", "severity"),
    [("", "warning"), ("platform.is_musa()", "error"), ("--- pkg/musa_worker.py", "error")],
)
def test_a_gpu_only_reaches_an_else_branch_if_the_project_mentions_it(
    project, other_code, severity
):
    project.check(f"""
        --- custom_ops/gpu_ops/stop.cu
        PD_BUILD_STATIC_OP(stop).Inputs({{"ids", "lengths"}}).Outputs({{"out"}});
        --- pkg/__init__.py
        --- pkg/ops/gpu/__init__.py
        --- pkg/post.py
        import platform
        from pkg.ops.gpu import stop
        if platform.is_cuda() or platform.is_dcu() or platform.is_maca() or platform.is_iluvatar():
            stop(1, 2)
        else:
            stop(1)  # {severity}: missing-argument
        if not platform.is_cuda():
            stop(1)  # error: missing-argument
        {other_code}
    """)
