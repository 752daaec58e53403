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
