def test_assigning_to_a_frozen_field_is_an_error(project):
    project.check("""
        from dataclasses import dataclass
        from typing import NamedTuple, Optional
        class Scores(NamedTuple):
            ranks: list
        @dataclass(frozen=True)
        class Limits:
            most: int
            def widen(self):
                self.most += 1  # error: frozen-field
        @dataclass
        class Output:
            scores: Optional[Scores]
        def reorder(output):
            output.scores.ranks = []  # error: frozen-field
            output.scores.rank = []  # error: frozen-field
            output.scores = None
        def step(output: Output):
            reorder(output)
    """)


def test_a_frozen_class_may_set_its_own_attributes_in_new(project):
    project.check("""
        from dataclasses import dataclass
        @dataclass(frozen=True)
        class Limits:
            most: int = 0
            def __new__(cls):
                cls.was_made = True
                return super().__new__(cls)
    """)
