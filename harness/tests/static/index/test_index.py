def test_every_form_of_import_is_resolved(project):
    project.check("""
        --- pkg/__init__.py
        from .core import step as advance
        from .core import *
        --- pkg/core.py
        def step(batch, flag): ...
        --- pkg/plain/user.py
        import pkg.core
        import pkg.core as short
        from pkg import advance, step
        from .. import core
        alias = advance
        try:
            from pkg.core import step as tried
        except ImportError:
            tried = None

        def run(batch):
            from ..core import step as late
            pkg.core.step(batch)  # error: missing-argument
            short.step(batch)  # error: missing-argument
            step(batch)  # error: missing-argument
            core.step(batch)  # error: missing-argument
            alias(batch)  # error: missing-argument
            tried(batch)  # error: missing-argument
            late(batch)  # error: missing-argument

        def shadowed(step, batch):
            step(batch)
    """)


def test_the_template_of_a_generated_file_is_named_and_left_out(project):
    project.write("""
        --- model.py
        # This file was generated from src/template.py.
        --- template.py
        def f(a): ...
        f()
    """)
    run = project.scan()
    assert (run.findings, run.checks[0].notes[0].path) == ([], "template.py")
