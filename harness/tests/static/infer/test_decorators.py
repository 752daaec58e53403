def test_decorators_that_pass_all_arguments_on_keep_the_signature(project):
    project.check("""
        import functools
        def timed(function):
            @functools.wraps(function)
            def wrapper(*args, **kwargs):
                return function(*args, **kwargs)
            return wrapper
        def labelled(label):
            return lambda function: function
        @timed
        @labelled("x")
        @functools.lru_cache(maxsize=1)
        def kept(a): ...
        kept()  # error: missing-argument
    """)


def test_a_decorator_that_adds_an_argument_hides_the_signature(project):
    project.check("""
        def with_rank(function):
            def wrapper(*args, **kwargs):
                return function(0, *args, **kwargs)
            return wrapper
        @with_rank
        def changed(rank, a): ...
        changed(1)
    """)
