def test_star_arguments_are_expanded_where_their_content_is_known(project):
    project.check("""
        def f(a, b, c=0): ...
        def run(rest, options, flag, fill):
            pair = (1, 2)
            f(*pair)
            f(*pair, 3, 4)  # error: surplus-argument
            f(*rest)
            f(**options)
            f(**options, d=1)  # error: unknown-argument
            known = {"a": 1}
            f(**known)  # error: missing-argument
            if flag:
                known["b"] = 2
            f(**known)
            known.update(d=1)
            f(**known)  # error: unknown-argument
            escaped = dict(a=1)
            fill(escaped)
            f(**escaped)
            grown = [1]
            grown.append(2)
            f(*grown)
    """)


def test_a_container_that_grows_under_another_name_has_unknown_content(project):
    project.check("""
        def f(a, b): ...
        def by_alias():
            options, values = {"a": 1}, [1]
            same_options = options
            same_values: list = values
            same_options["b"] = 2
            same_values.append(2)
            f(**options)
            f(*values)
        def by_closure():
            options = {"a": 1}
            def fill():
                options["b"] = 2
            fill()
            f(**options)
        def by_chained_assignment():
            first = second = {"a": 1}
            second["b"] = 2
            f(**first)
        def with_a_wrong_key():
            options = {"a": 1, "c": 3}
            same_options = options
            f(**same_options)  # error: unknown-argument
        class Runner:
            def __init__(self):
                self.shape = (1,)
                self.shape += (2,)
                rows, columns = self.shape
    """)
