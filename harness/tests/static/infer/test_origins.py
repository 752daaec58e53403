def test_literal_keys_and_branches_rule_classes_out(project):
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


def test_a_class_chosen_by_a_constructor_argument_only_gives_a_warning(project):
    project.check("""
        class Plain:
            def multiply(self, x, dtype): ...
        class Fused:
            def multiply(self, x): ...
        class ByRole:
            def __init__(self, role):
                if role == "up":
                    self.kernel = Fused()
                else:
                    self.kernel = Plain()
            def up(self, x):
                self.kernel.multiply(x)  # warning: missing-argument
        class BySetting:
            def __init__(self, config):
                if config.kind == "fused":
                    self.kernel = Fused()
                else:
                    self.kernel = Plain()
            def up(self, x):
                self.kernel.multiply(x)  # error: missing-argument
    """)
