def test_a_comment_suppresses_its_own_statement_only(project):
    run = project.check("""
        def f(a): ...
        f()  # mtpcheck: ignore
        f(
        )  # mtpcheck: ignore[missing-argument] the caller catches it
        # mtpcheck: ignore[init, calls]
        f()
        f()  # error: missing-argument
        f()  # mtpcheck: ignore[unknown-argument]  # error: missing-argument
        f("# mtpcheck: ignore", 2)  # error: surplus-argument
    """)
    assert run.stats["suppressed"] == 3
