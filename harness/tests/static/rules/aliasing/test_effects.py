def test_writes_are_followed_through_helpers(project):
    project.check("""
        def shift(lengths):
            lengths[:] = 1  # error: shared-write
        def prepare(meta):
            shift(meta.lengths)
        def step(meta):
            saved = meta
            prepare(meta)
            return saved.lengths
    """)


def test_a_callee_to_which_the_call_does_not_bind_has_no_effects(project):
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
