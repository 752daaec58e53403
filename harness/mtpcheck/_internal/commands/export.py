"""`mtpcheck replay --export`: writes a finding as a regression test for the engine's repository.

The test is committed there, so it holds no path of this machine. A replay file may come from
anywhere, so its text goes only into comments and string literals.
"""

import importlib.util
import shlex
import sys
from pathlib import Path
from typing import Any

from mtpcheck._internal.commands.export_paths import PortablePaths, identifier, without_folders
from mtpcheck._internal.commands.own_scenarios.parse import parse_scenario
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.files import write_atomically
from mtpcheck._internal.install.engines import Engine, find_engine, is_name
from mtpcheck._internal.report.python_source import INDENT, Code, SourceWriter, comment
from mtpcheck._internal.report.text import location_of, note_lines, printable
from mtpcheck._internal.results.finding_names import name_of
from mtpcheck._internal.results.model import Finding
from mtpcheck._internal.results.replay import EngineChoice, Origin, Replay
from mtpcheck._internal.scenarios.extra_models import DEFAULT_MODEL
from mtpcheck._internal.scenarios.protocols import SCENARIO_TYPES

_DOCSTRING = '''"""A regression test for a bug that mtpcheck found.

Run it in the engine's checkout, with the pytest of a Python that has mtpcheck:

    pytest --noconftest THIS_FILE --mtpcheck-engine={engine}

The engine runs in a process of its own, so the project's conftest.py is not needed.
"""'''
_CHECKOUT_OPTIONS = ". --mtpcheck-python=ENGINES_PYTHON"
_LONGEST_TEST_NAME = 52


def export_test(replay: Replay, target: Path, choice: EngineChoice, origin: Origin | None) -> str:
    """Write the test, and return a message that says how to run it here.

    `choice` is the engine of the replay, as it is on this machine.
    """
    finding = replay.finding
    if finding.check not in SCENARIO_TYPES:
        raise UsageError(
            f"--export writes a finding of a law ({', '.join(SCENARIO_TYPES)}), and this one is of "
            f"{finding.check}. Keep the replay file, and run `mtpcheck replay` on it in CI."
        )
    if target.suffix != ".py":
        raise UsageError(f"--export {target} must name a Python file, such as test_bug.py")
    try:
        scenario = parse_scenario(SCENARIO_TYPES[finding.check], replay.scenario)
    except ValueError as error:
        raise UsageError(f"the replay file's scenario cannot be exported: {error}") from None
    engine = find_engine(choice)
    paths = PortablePaths(engine, target)
    _write(target, _test_source(finding, scenario, origin, engine, paths))
    return _how_to_run(target, engine, paths, origin)


def _test_source(
    finding: Finding, scenario: Any, origin: Origin | None, engine: Engine, paths: PortablePaths
) -> str:
    writer, name = SourceWriter(), without_folders(name_of(finding))
    arguments = _factory_arguments(engine, paths)
    needs = [f"Set {variable} to the path of your copy." for variable in paths.variables]
    test_name = identifier(f"no {name}")
    if len(test_name) > _LONGEST_TEST_NAME:
        test_name = identifier(f"no {finding.rule} in {finding.check}")[:_LONGEST_TEST_NAME]
    test = [
        f"def test_{test_name.lower()}(mtpcheck_engine_factory):",
        *comment(_description(finding, origin), depth=1),
        *writer.lines(scenario, "scenario = ", depth=1),
        *(line for need in needs for line in comment(need, depth=1)),
        *writer.call("engine = mtpcheck_engine_factory", engine.spec.name, depth=1, **arguments),
        f"{INDENT}# Without `only`, any other bug that the scenario shows fails the test too.",
        *writer.call("engine.check", Code("scenario"), only=name, depth=1),
    ]
    standard = ["import os"] if paths.variables else []
    if paths.has_relative_paths:
        standard.append("from pathlib import Path")
    classes = sorted(writer.classes)
    imports = [f"from mtpcheck.testing import {', '.join(classes)}"]
    if len(classes) > 4:
        imports = writer.call("from mtpcheck.testing import ", *map(Code, classes), depth=0)
    docstring = _DOCSTRING.format(engine="URL" if engine.url else _CHECKOUT_OPTIONS)
    constants = ["HERE = Path(__file__).parent"] if paths.has_relative_paths else []
    head = "\n\n".join(
        "\n".join(lines) for lines in ([docstring], standard, imports, constants) if lines
    )
    return f"{head}\n\n\n" + "\n".join(test) + "\n"


def _factory_arguments(engine: Engine, paths: PortablePaths) -> dict[str, Any]:
    """A server is sent the user's key, so its URL must come from whoever runs the test."""
    choice, arguments = engine.choice, dict[str, Any]()
    if is_name(choice.engine) and not engine.url:
        arguments["fallback"] = choice.engine
    if choice.model or not engine.url:  # The session may be set up for another model.
        arguments["model"] = paths.replaced(choice.model or DEFAULT_MODEL, "model")
    if choice.device not in (None, "cpu"):
        arguments["device"] = choice.device
    if choice.args:
        arguments["engine_args"] = paths.replaced(choice.args, "arg")
    return arguments


def _description(finding: Finding, origin: Origin | None) -> str:
    found_on = ""
    if origin:
        version = f"at commit {origin.commit[:9]}" if origin.commit else origin.version
        found_on = f" on {' '.join(filter(None, (origin.name, version)))}"
    place = f", at {location_of(finding)}" if finding.path else ""
    values = note_lines(note for note in finding.notes if note.label in ("expected", "got"))
    details = "\n".join(filter(None, (finding.message, finding.story, *values)))
    indented = details.replace("\n", "\n  ")
    return without_folders(f"What mtpcheck found{found_on}{place}:\n  {indented}")


def _write(target: Path, source: str) -> None:
    """A file that is there may be a test which the user has edited, so it is never replaced."""
    try:
        if target.exists() and target.read_bytes() not in (b"", source.encode()):
            raise UsageError(f"--export {target} exists; delete it, or give another name")
        write_atomically(target, source)
    except OSError as error:
        raise UsageError(f"cannot write {target}: {error.strerror}") from None


def _how_to_run(target: Path, engine: Engine, paths: PortablePaths, origin: Origin | None) -> str:
    choice = engine.choice
    # The replay injects the catalogue's faults into a copy that is gone when it ends.
    is_scratch_copy = bool(origin and origin.faults)
    words = [sys.executable, "-m", "pytest", "--noconftest", str(target)]
    words.append(f"--mtpcheck-engine={'CHECKOUT' if is_scratch_copy else choice.engine}")
    if choice.python and "@" not in choice.engine:
        words.append(f"--mtpcheck-python={choice.python}")
    variables = [f"{name}={shlex.quote(value)}" for name, value in paths.variables.items()]
    lines = [
        f"Wrote {target}. It fails until the bug is fixed. Run it with:",
        f"  {' '.join([*variables, shlex.join(words)])}",
    ]
    if importlib.util.find_spec("pytest") is None:
        lines.append("This Python has no pytest, so install that first.")
    if not target.name.startswith("test_") and not target.stem.endswith("_test"):
        lines.append("To have pytest find it in a folder, give it a name that starts with test_.")
    return printable("\n".join(lines))
