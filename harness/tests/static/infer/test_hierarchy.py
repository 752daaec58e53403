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
