def test_methods_are_found_in_resolution_order(project):
    project.check("""
        class Root:
            def run(self, a): ...
            @classmethod
            def make(cls, a):
                return cls()
            @staticmethod
            def pure(a): ...
        class Left(Root): ...
        class Right(Root):
            def run(self, a, b): ...
        class Both(Left, Right):
            def again(self):
                super().run(1, 2)
                super().run(1)  # error: missing-argument
                Root.run(self, 1)
                self.pure(1, 2)  # error: surplus-argument
        Both().run(1)  # error: missing-argument
        Both.make()  # error: missing-argument
        Both.make(1).again(2)  # error: surplus-argument
    """)


def test_each_class_has_its_own_private_names(project):
    project.check("""
        class Base:
            def __init__(self):
                self.__cache = None
            def __step(self, batch): ...
            def run(self):
                self.__step(1)
        class Runner(Base):
            def __init__(self):
                self.__cache = 1
                super().__init__()
            def __step(self): ...
            def warm_up(self):
                self.__step(1)  # error: surplus-argument
    """)
