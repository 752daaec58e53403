def test_constructors_are_generated_from_fields(project):
    project.check("""
        from dataclasses import KW_ONLY, dataclass, field
        from typing import ClassVar, NamedTuple
        from elsewhere import Foreign
        @dataclass
        class Base:
            a: int
            count: ClassVar[int] = 0
            cache: dict = field(init=False)
        @dataclass
        class Meta(Base):
            b: list = field(default_factory=list)
            _: KW_ONLY
            c: int
        class Pair(NamedTuple):
            left: int
            right: int = 0
        class Empty: ...
        class Open(Foreign): ...
        Meta(1, [], c=2)
        Meta(1)  # error: missing-argument
        Meta(1, [], 2, c=2)  # error: surplus-argument
        Meta(1, c=2, cache={})  # error: unknown-argument
        Pair(1)
        Pair()  # error: missing-argument
        Empty(1)  # error: surplus-argument
        Open(1, 2)
    """)
