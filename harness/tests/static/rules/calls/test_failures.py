def test_forwarded_keywords_are_checked_where_they_arrive(project):
    run = project.check("""
        class Base:
            def __init__(self, size, bias=False): ...
        class Thin(Base):
            def __init__(self, name, **kwargs):
                super().__init__(**kwargs)
        class Picky(Base):
            def __init__(self, **kwargs):
                kwargs.pop("extra", None)
                super().__init__(**kwargs)
        Thin("a", size=1)
        Thin("a", size=1, bais=True)  # error: unknown-argument
        Thin("a")  # error: missing-argument
        Picky(size=1, extra=2)
    """)
    assert "passes its arguments to Base.__init__()" in run.findings[0].message


def test_a_result_must_unpack_into_the_right_number_of_names(project):
    project.check("""
        def three():
            return 1, 2, 3
        def relay():
            return three()
        def either(flag):
            if flag:
                return 1, 2
            return 1, 2, 3
        a, b, c = three()
        a, *rest = three()
        a, b = three()  # error: unpack-count
        a, b = relay()  # error: unpack-count
        a, b, c, d, *rest = three()  # error: unpack-count
        a, b = either(True)
    """)
