"""Runs each small program, to confirm that it is right or wrong, and compares a scan with that."""

import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from mtpcheck._internal.results.model import SOURCE_CHECKS
from mtpcheck._internal.static.scan import scan

FOLDER = Path(__file__).parents[2] / "harness" / "tests" / "static" / "programs"
_RAISED = re.compile(r"^(Type|Attribute|Value|Import)Error", re.M)


def _write(text: str, root: Path) -> list[tuple[str, int]]:
    """Write a program's files, and return the lines that are marked as failing."""
    parts = re.split(r"^--- (\S+)\n", text, flags=re.M)
    files = dict(zip(parts[1::2], parts[2::2], strict=True)) or {"main.py": text}
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
    return [
        (name, number)
        for name, content in files.items()
        for number, line in enumerate(content.splitlines(), 1)
        if line.endswith("# fails")
    ]


def measure(execute: bool = True) -> Iterator[str]:
    for file in sorted(FOLDER.glob("*.txt")):
        tally: Counter[tuple[str, bool]] = Counter()
        parts = re.split(r"^=== (right|wrong): (.*)\n", file.read_text(), flags=re.M)
        for label, title, text in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
            with tempfile.TemporaryDirectory() as scratch:
                failing = _write(text, Path(scratch))
                if execute:
                    command = [sys.executable, "-BS", "main.py"]
                    ran = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
                    if not (_RAISED.search(ran.stderr) if failing else not ran.stderr):
                        raise RuntimeError(f"'{title}' is not {label}:\n{ran.stderr}")
                run = scan([Path(scratch)], SOURCE_CHECKS, use_cache=False)
            errors = [(error.path, error.line) for error in run.errors]
            is_right = errors == failing and not run.undecided
            tally[label, is_right] += 1
            if not is_right:
                yield f"  {label}: {title}: errors at {errors} {run.checks[0].reason or ''}"
        found, missed = tally["wrong", True], tally["wrong", False]
        accused, passed = tally["right", False], tally["right", True]
        yield f"{file.stem}: found {found} of {found + missed} wrong programs"
        yield f"{file.stem}: accused {accused} of {accused + passed} right ones"
