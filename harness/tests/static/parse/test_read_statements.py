def test_calls_that_are_expected_to_fail_or_are_dead_code_are_not_reported(project):
    project.check("""
        import pytest
        def f(a): ...
        def probe():
            try:
                f(1, 2)
            except TypeError:
                f(1)
            with pytest.raises(TypeError):
                f()
            try:
                f()  # error: missing-argument
            except Exception:
                pass
            if False:
                f()
            return
            f()
    """)


def test_an_in_place_method_name_that_is_assigned_on_one_branch(project):
    project.check("""
        def hook(meta, flag):
            if flag:
                meta.reset_ = print
            meta.reset_()
        def step(meta):
            kept = meta
            hook(meta, True)
            return kept.other
    """)


def test_a_nested_class_does_not_see_the_names_of_the_outer_class(project):
    project.check("""
        def build(size): ...
        class Outer:
            def build(self, size): ...
            class Inner:
                right = build(1)
                wrong = build(1, 2)  # error: surplus-argument
    """)
