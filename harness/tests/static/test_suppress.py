import pytest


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


@pytest.mark.parametrize(
    "comment",
    [
        "ignore(x)",
        "ignore (missing-argument)",
        "ignore[]",
        "ignore[ , ]",
        "ignore[missing-argument",
        "ignore[missing-arg]",
        "ignore: unpack-count",
        "ignore=init",
        "ignore unpack-count",
        "ignore init for now",
        "ignored",
        "disable",
    ],
)
def test_a_bad_comment_silences_nothing_and_is_reported(project, command, comment):
    project.write(f"def f(a): ...\nf()  # mtpcheck: {comment}\nf(1)  # mtpcheck: {comment}\n")
    (finding,) = project.scan().errors
    assert (finding.notes[-1].label, finding.notes[-1].line) == ("bad comment", 2)
    assert "bad comment: main.py:3" in command(".")[1]


@pytest.mark.parametrize("rest", [" - probe", " the caller catches it", "  # noqa: E501"])
def test_an_explanation_may_follow_a_comment_for_all_rules(project, rest):
    run = project.check(f"def f(a): ...\nf()  # mtpcheck: ignore{rest}\n")
    assert (run.stats["suppressed"], run.checks[0].notes) == (1, ())
