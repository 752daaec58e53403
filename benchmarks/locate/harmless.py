"""Makes ten edits that change no behaviour, in code that the engine runs, beside a planted bug."""

import ast
import random
import re
from pathlib import Path

import mtpcheck
from mtpcheck._internal.search.locate.source import EngineSource

EDITS = 10
#: So many of them are in the bug's own folder, if that has enough functions that run.
NEARBY = 5
_DECLARATION = re.compile(r"^(\s*)((?:const )?(?:int|int64_t|auto) \w+ = [^,]*;)$")


def make_harmless_edits(root, ran, faulty, seed):
    """`ran` has the functions to choose from, and `faulty` those of the bug. Returns the edited."""
    rng = random.Random(seed)
    others = sorted((f for f in ran if f.name and f not in faulty), key=lambda f: (f.path, f.name))
    rng.shuffle(others)
    folders = {Path(function.path).parent for function in faulty}
    edited = []
    nearby = [function for function in others if Path(function.path).parent in folders]
    for candidates, wanted in ((nearby, NEARBY), (others, EDITS)):
        for function in candidates:
            if (
                len(edited) < wanted
                and function not in edited
                and _edit(root, function, faulty, rng)
            ):
                edited.append(function)
    assert len(edited) == EDITS, f"only {len(edited)} functions can be edited"
    return edited


def _edit(root, function, faulty, rng):
    path = root / function.path
    assert path.resolve().is_relative_to(root), f"{path} leads out of the copy"
    lines, source = path.read_text().split("\n"), EngineSource(root)
    own = [n for n in range(len(lines)) if source.function_at(function.path, n + 1) == function]
    if not own:
        return False
    if path.suffix != ".py":
        changed = _add_unused_variable(lines, own)
    else:
        nodes = ast.walk(ast.parse("\n".join(lines)))
        node = next(
            n
            for n in nodes
            if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef) and n.lineno - 1 in own
        )
        kinds = [_rename_local, _name_result]
        rng.shuffle(kinds)
        if _may_be_renamed(root, function, node.name, faulty) and rng.random() < 0.5:
            kinds.insert(0, _rename_function)
        changed = next(filter(None, (kind(lines, node) for kind in kinds)), None)
    if changed:
        path.unlink()  # It may be a link to the original.
        path.write_text("\n".join(changed))
        for stale in path.parent.glob(f"__pycache__/{path.stem}.*"):
            stale.unlink()
    return bool(changed)


def _rename_local(lines, node):
    names = [n for n in ast.walk(node) if isinstance(n, ast.Name)]
    taken = {n.arg for n in ast.walk(node) if isinstance(n, ast.arg)}
    inner = [n for n in ast.walk(node) if n is not node]
    if any(isinstance(n, ast.Global | ast.Nonlocal | ast.JoinedStr | ast.Import) for n in inner):
        return None
    old = next((n.id for n in names if isinstance(n.ctx, ast.Store) and n.id not in taken), None)
    if old is None:
        return None
    lines = list(lines)
    for name in sorted((n for n in names if n.id == old), key=lambda n: -n.end_col_offset):
        line = lines[name.lineno - 1].encode()
        end = name.end_col_offset
        lines[name.lineno - 1] = (line[:end] + b"_new" + line[end:]).decode()
    return lines


def _name_result(lines, node):
    last = node.body[-1]
    if not (isinstance(last, ast.Return) and last.value and last.lineno > node.lineno):
        return None
    lines = list(lines)
    lines[last.lineno - 1] = lines[last.lineno - 1].replace("return", "returned =", 1)
    lines.insert(last.end_lineno, f"{' ' * last.col_offset}return returned")
    return lines


def _rename_function(lines, node):
    """Its callers change too, and their old code then no longer fits the new."""
    return [re.sub(rf"\b{node.name}\b", f"{node.name}_new", line) for line in lines]


def _may_be_renamed(root, function, name, faulty):
    """Only its own file may know the name, and the bug's function must keep its own."""
    if not re.match(r"_[a-z]", name) or any(f.name.endswith(name) for f in faulty):
        return False
    package = root / Path(function.path).parts[0]
    files = [*package.rglob("*.py"), *Path(mtpcheck.__file__).parent.rglob("*.py")]
    return sum(name.encode() in file.read_bytes() for file in files) == 1


def _add_unused_variable(lines, own):
    for n in own:
        if found := _DECLARATION.match(lines[n]):
            return [*lines[:n], f"{found[1]}int unused_variable = 0;", *lines[n:]]
    return None
