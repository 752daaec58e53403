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
