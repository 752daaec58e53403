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
