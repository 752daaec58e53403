def test_each_kind_of_binding_failure_has_its_rule_and_message(project):
    run = project.check("""
        def f(a, /, b, *, c=0): ...
        f(1, 2, c=3)
        f(1)  # error: missing-argument
        f(1, 2, 3)  # error: surplus-argument
        f(1, 2, d=4)  # error: unknown-argument
        f(1, 2, b=2)  # error: duplicate-argument
        f(a=1, b=2)  # error: positional-only
    """)
    assert [finding.message for finding in run.findings] == [
        "f() needs 'b'",
        "f() takes 2 positional arguments but gets 3",
        "f() has no parameter 'd'",
        "f() gets 'b' twice",
        "f() takes 'a' by position only, and needs 'a'",
    ]


def test_every_call_is_counted_once(project):
    run = project.check("""
        import os
        def f(a): ...
        def run(thing):
            f(1)
            f()  # error: missing-argument
            os.getcwd()
            len([])
            thing.frobnicate()
    """)
    counts = {name: run.stats[name] for name in ("bound", "failed", "outside", "unresolved")}
    assert counts == {"bound": 1, "failed": 1, "outside": 2, "unresolved": 1}
    assert (run.stats["call_sites"], run.stats["resolved"]) == (5, 2)
    assert run.checks[0].notes[0].text.startswith("1: the receiver has no type")
