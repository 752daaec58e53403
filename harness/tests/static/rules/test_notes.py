def test_a_finding_says_when_the_call_is_reached_and_where_the_callee_is(project):
    run = project.check("""
        def f(a): ...
        def step(substep, output, quiet):
            if output is None:
                return
            if substep == 0 and not quiet:
                f()  # error: missing-argument
    """)
    notes = {note.label: note for note in run.findings[0].notes}
    assert notes["reached if"].text == "output is not None and substep == 0 and not quiet"
    assert (notes["defined at"].path, notes["defined at"].line) == ("main.py", 1)
