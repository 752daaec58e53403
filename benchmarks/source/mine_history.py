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

from _plain import Defined, calls, definitions

MOST_FILES = 8
MOST_NAMESAKES = 25


def git(*arguments: str) -> str:
    command = ["git", f"--git-dir={sys.argv[1]}", *arguments]
    return subprocess.run(command, capture_output=True, text=True, errors="replace").stdout


@lru_cache(maxsize=64)
def read(commit: str, path: str) -> tuple[list[Defined], dict[str, list[ast.Call]]]:
    try:
        tree = ast.parse(git("show", f"{commit}:{path}"))
    except SyntaxError:
        return [], {}
    return definitions(tree), calls(tree)


def files_with(commit: str, pattern: str) -> list[str]:
    found = git("grep", "-lE", pattern, commit, "--", "fastdeploy/*.py").split()
    return [line.partition(":")[2] for line in found] if len(found) <= MOST_NAMESAKES else []


def shape(call: ast.Call) -> tuple[object, ...]:
    return (ast.unparse(call.func), len(call.args), *(each.arg for each in call.keywords))


def mended_calls(bad: str, fixed: str, path: str) -> Iterator[tuple[str, ast.Call, str, Defined]]:
    """A call was changed, and now fits a definition that was not."""
    before, after = read(bad, path)[1], read(fixed, path)[1]
    for name, old in before.items():
        new = after.get(name, [])
        if len(old) != len(new) or len(name) < 5:
            continue
        changed = [(a, b) for a, b in zip(old, new, strict=True) if shape(a)[1:] != shape(b)[1:]]
        for where in files_with(bad, rf"(def|class) {name}\b") if changed else ():
            for defined in (each for each in read(bad, where)[0] if each.name == name):
                for was, now in changed:
                    if not defined.takes(was) and defined.takes(now):
                        yield path, was, where, defined


def mended_definitions(
    bad: str, fixed: str, path: str
) -> Iterator[tuple[str, ast.Call, str, Defined]]:
    """A definition was changed, and now fits a call that was there before."""
    after = {(each.owner, each.name): each for each in read(fixed, path)[0]}
    for old in read(bad, path)[0]:
        new = after.get((old.owner, old.name))
        if new is None or new.signature() == old.signature() or len(old.name) < 5:
            continue
        for where in files_with(bad, rf"\b{old.name}\("):
            for call in read(bad, where)[1].get(old.name, []):
                if not old.takes(call) and new.takes(call):
                    yield where, call, path, old


def main() -> None:
    log = git("log", "develop", "--no-merges", "--name-only", "--format=%x00%H %P", *sys.argv[2:])
    for entry in log.split("\0")[1:]:
        fixed, bad, *paths = entry.split()
        paths = [path for path in paths if path.startswith("fastdeploy/") and path.endswith(".py")]
        seen = set()
        for path in paths if len(paths) <= MOST_FILES else ():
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
