def test_partial_supplies_some_arguments(project):
    project.check("""
        import functools
        def f(a, b, c): ...
        half = functools.partial(f, 1, c=3)
        half(2)
        half(2, c=4)
        half()  # error: missing-argument
        half(2, 3)  # error: duplicate-argument
    """)
