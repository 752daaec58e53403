"""Lists the commits of FastDeploy that make a call bind which did not bind in their parent.

    python benchmarks/source/mine_history.py GIT_DIR [OPTION OF GIT LOG...] > candidates.jsonl

Calls and definitions are matched by name, so a candidate must be read before it counts as a bug.
"""

import ast
import json
import subprocess
import sys
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from name_matching import Defined, calls, definitions

MAX_FILES_CHANGED = 8
MAX_MATCHING_FILES = 25


def git(*arguments: str) -> str:
    command = ["git", f"--git-dir={sys.argv[1]}", *arguments]
    return subprocess.run(command, capture_output=True, text=True, errors="replace").stdout


class Parsed(NamedTuple):
    definitions: list[Defined]
    calls: dict[str, list[ast.Call]]


@lru_cache(maxsize=64)
def read(commit: str, path: str) -> Parsed:
    try:
        tree = ast.parse(git("show", f"{commit}:{path}"))
    except SyntaxError:
        return Parsed([], {})
    return Parsed(definitions(tree), calls(tree))


def files_with(commit: str, pattern: str) -> list[str]:
    found = git("grep", "-lE", pattern, commit, "--", "fastdeploy/*.py").split()
    return [line.partition(":")[2] for line in found] if len(found) <= MAX_MATCHING_FILES else []


def shape(call: ast.Call) -> tuple[object, ...]:
    return (len(call.args), *(keyword.arg for keyword in call.keywords))


def mended_calls(bad: str, fixed: str, path: str) -> Iterator[tuple[str, ast.Call, str, Defined]]:
    """Find calls that a commit changed so that they fit an unchanged definition."""
    before, after = read(bad, path).calls, read(fixed, path).calls
    for name, old in before.items():
        new = after.get(name, [])
        if len(old) != len(new) or len(name) < 5:
            continue
        changed = [
            (first, second)
            for first, second in zip(old, new, strict=True)
            if shape(first) != shape(second)
        ]
        for where in files_with(bad, rf"(def|class) {name}\b") if changed else ():
            for defined in (found for found in read(bad, where).definitions if found.name == name):
                for old_call, new_call in changed:
                    if not defined.takes(old_call) and defined.takes(new_call):
                        yield path, old_call, where, defined


def mended_definitions(
    bad: str, fixed: str, path: str
) -> Iterator[tuple[str, ast.Call, str, Defined]]:
    """Find definitions that a commit changed so that they fit an existing call."""
    after = {(defined.owner, defined.name): defined for defined in read(fixed, path).definitions}
    for old in read(bad, path).definitions:
        new = after.get((old.owner, old.name))
        if new is None or new.signature() == old.signature() or len(old.name) < 5:
            continue
        for where in files_with(bad, rf"\b{old.name}\("):
            for call in read(bad, where).calls.get(old.name, []):
                if not old.takes(call) and new.takes(call):
                    yield where, call, path, old


def main() -> None:
    log = git("log", "develop", "--no-merges", "--name-only", "--format=%x00%H %P", *sys.argv[2:])
    for entry in log.split("\0")[1:]:
        fixed, bad, *paths = entry.split()
        paths = [path for path in paths if path.startswith("fastdeploy/") and path.endswith(".py")]
        seen = set()
        for path in paths if len(paths) <= MAX_FILES_CHANGED else ():
            found = (*mended_calls(bad, fixed, path), *mended_definitions(bad, fixed, path))
            for file, call, where, defined in found:
                if defined.name not in seen:
                    seen.add(defined.name)
                    candidate = {
                        "bad": bad[:9],
                        "fixed": fixed[:9],
                        "file": file,
                        "line": call.lineno,
                        "callee": defined.name,
                        "definition": f"{where}:{defined.node.lineno}",
                    }
                    print(json.dumps(candidate), flush=True)


if __name__ == "__main__":
    main()
