"""Changes a checkout as a maintainer would. Each step in a list of changes names one function here.

Paths are relative to the top of the checkout. A function raises `NotHarmless` where it can tell
that its change would not keep the engine's behaviour.
"""

import ast
import re
import subprocess
import sys
import textwrap

from mtpcheck._internal.install.engines import find_engine
from mtpcheck._internal.install.sources import git_directory
from mtpcheck._internal.results.replay import EngineChoice

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
#: These mean something else in another function.
BOUND_TO_THEIR_FUNCTION = (ast.Return, ast.Break, ast.Continue, ast.Yield, ast.YieldFrom, ast.Await)


class NotHarmless(Exception):
    """A change does not apply, or could alter what the engine does."""


def rename(checkout, names, files=None):
    """Replace whole words, in strings and comments too: in `files`, or else in all Python files."""
    for old, new in names.items():
        if taken := _files_with(checkout, new):
            raise NotHarmless(f"{taken[0]} already has the name {new}")
        users = _files_with(checkout, old)
        if others := [path for path in users if not path.endswith((".py", ".md"))]:
            raise NotHarmless(f"{others[0]} refers to {old}, and is not Python")
        if not users or not set(files or ()) <= set(users):
            raise NotHarmless(f"{old} is not in the files that should have it")
        _replace_word(checkout, files or users, old, new)


def rename_locals(checkout, file, function, names):
    """Rename variables or parameters of one function. Its callers must not use them as keywords."""
    path = checkout.root / file
    source = path.read_text()
    definition = _function(ast.parse(source), function)
    places = [
        (node.lineno, node.col_offset, node.id if isinstance(node, ast.Name) else node.arg)
        for node in ast.walk(definition)
        if isinstance(node, ast.Name | ast.arg)
    ]
    used = {name for _, _, name in places}
    if not set(names) <= _bound(ast.walk(definition)) or used & set(names.values()):
        raise NotHarmless(f"{function} lacks one of the old names, or has one of the new")
    parameters = set(names) & {node.arg for node in ast.walk(definition.args) if _is_arg(node)}
    for caller in _files_with(checkout, definition.name, "*.py") if parameters else ():
        for call in ast.walk(ast.parse((checkout.root / caller).read_text())):
            is_call = isinstance(call, ast.Call) and definition.name in ast.unparse(call.func)
            if is_call and any(keyword.arg in (None, *parameters) for keyword in call.keywords):
                raise NotHarmless(f"{caller}:{call.lineno} may pass a renamed parameter by name")
    lines = source.encode().splitlines(keepends=True)  # Columns count bytes.
    for number, column, old in sorted(places, reverse=True):
        if old in names:
            line = lines[number - 1]
            lines[number - 1] = line[:column] + names[old].encode() + line[column + len(old) :]
    path.write_bytes(b"".join(lines))


def extract(checkout, file, function, lines, name):
    """Move the statements on a range of lines into a new method or function, and call that."""
    path, (first, last) = checkout.root / file, lines
    source = path.read_text()
    definition = _function(ast.parse(source), function)
    if _files_with(checkout, name):
        raise NotHarmless(f"the name {name} is taken")
    takes, returns = _inputs_and_outputs(definition, first, last)
    annotated = {node.arg: ast.unparse(node) for node in ast.walk(definition.args) if _is_arg(node)}
    is_method = "self" in annotated
    arguments = [variable for variable in takes if variable != "self"]
    parameters = [annotated.get(variable, variable) for variable in arguments]
    call = f"{name}({', '.join(arguments)})"
    if is_method:
        call, parameters = f"self.{call}", ["self", *parameters]

    text = source.splitlines(keepends=True)
    block = "".join(text[first - 1 : last])
    indent = block[: len(block) - len(block.lstrip())]
    body = textwrap.dedent(block)
    if returns:
        call, body = f"{', '.join(returns)} = {call}", f"{body}return {', '.join(returns)}\n"
    # A Triton kernel can only call functions that are compiled too.
    decorators = [ast.unparse(decorator) for decorator in definition.decorator_list]
    helper = "@triton.jit\n" if "triton.jit" in decorators else ""
    helper += f"def {name}({', '.join(parameters)}):\n{textwrap.indent(body, '    ')}"
    text.insert(definition.end_lineno, "\n" + textwrap.indent(helper, " " * definition.col_offset))
    text[first - 1 : last] = [f"{indent}{call}\n"]
    path.write_text("".join(text))


def _inputs_and_outputs(definition, first, last):
    """Name the variables that a block needs from its function, and those that it must hand back."""
    nodes = [node for node in ast.walk(definition) if hasattr(node, "lineno")]
    inside = [node for node in nodes if first <= node.lineno <= last]
    around = [node for node in nodes if node.lineno < first and last <= node.end_lineno]
    statements = [node for node in inside if isinstance(node, ast.stmt)]
    starts, ends = [s.lineno for s in statements], [s.end_lineno for s in statements]
    if not statements or (min(starts), max(ends)) != (first, last):
        raise NotHarmless(f"lines {first} to {last} are not whole statements of {definition.name}")
    if any(isinstance(node, BOUND_TO_THEIR_FUNCTION) for node in inside) or "super" in _read(
        inside
    ):
        raise NotHarmless(f"lines {first} to {last} cannot leave {definition.name}")
    # In a loop, the lines before the block also run after it.
    loops = [node.lineno for node in around if isinstance(node, ast.For | ast.While)]
    later = [n for n in nodes if n.lineno > last or min(loops, default=first) <= n.lineno < first]
    returns = _bound(inside) & _read(later)
    takes = (_read(inside) | returns) & _bound(node for node in nodes if node.lineno < first)
    return sorted(takes - {definition.name}), sorted(returns)


def move(checkout, file, to):
    """Move a module, and update the absolute imports and the strings that name it."""
    source, target = checkout.root / file, checkout.root / to
    old, new = (path.removesuffix(".py").replace("/", ".") for path in (file, to))
    if source.parent != target.parent and re.search(r"from \.|__file__", source.read_text()):
        raise NotHarmless(f"{file} depends on its folder")
    if target.exists():
        raise NotHarmless(f"{to} exists")
    _replace_word(checkout, _files_with(checkout, old), old, new)
    source.rename(target)
    for user in _files_with(checkout, source.stem, "*.py"):
        if old in _imported_modules(checkout, user):
            raise NotHarmless(f"{user} still imports {old}")


def _imported_modules(checkout, file):
    for node in ast.walk(ast.parse((checkout.root / file).read_text())):
        if isinstance(node, ast.ImportFrom):
            package = file.split("/")[: -node.level] if node.level else []
            module = ".".join([*package, node.module] if node.module else package)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


def line_length(checkout, files, columns):
    """Format files with ruff."""
    _reformat(checkout, files, lambda text: ruff(text, "format", f"--line-length={columns}"))


def unparse(checkout, files):
    """Print files from their syntax trees, which drops all comments and line breaks."""
    _reformat(checkout, files, lambda text: ast.unparse(ast.parse(text)) + "\n")


def crlf(checkout, files):
    """Give files the line endings of Windows."""
    _reformat(checkout, files, lambda text: text.replace("\n", "\r\n"))


def document(checkout, files):
    """Give each function a docstring if it has none, and put a comment before each `return`."""

    def add_text(source):
        lines, additions = source.splitlines(keepends=True), []
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, FUNCTIONS) and ast.get_docstring(node) is None:
                additions.append((node.body[0], f'"""See the guide for `{node.name}`."""'))
            elif isinstance(node, ast.Return):
                additions.append((node, "# The caller takes over from here."))
        for node, text in sorted(additions, key=lambda addition: -addition[0].lineno):
            indent = lines[node.lineno - 1][: node.col_offset]
            if indent.isspace() and not getattr(node, "decorator_list", None):
                lines.insert(node.lineno - 1, f"{indent}{text}\n")
        return "".join(lines)

    _reformat(checkout, files, add_text)


def reformat_cuda(checkout, files):
    """Double the indentation of C++ files, and put a comment before each kernel and operator."""
    for path in _matching(checkout, files):
        text = re.sub(r"(?m)(?<!\\\n)^( +)", r"\1\1", path.read_text())
        comment = '// See the guide (section 2, "Operators") before changing this.\n'
        path.write_text(re.sub(r"(?m)(?<!\\\n)^(?=__global__|PD_BUILD_\w+\()", comment, text))


def revert(checkout, commit):
    """Take back a commit of the engine's own history."""
    git_dir = git_directory(checkout.name)
    command = ["git", f"--git-dir={git_dir}", "diff-tree", "--patch", "--find-renames", commit]
    folders = checkout.original.spec.installation.folders
    checkout.git("apply", "--reverse", stdin=subprocess.check_output([*command, "--", *folders]))


def take_from_release(checkout, release, files):
    """Replace files by those of another release, which must have the same code."""
    other = find_engine(EngineChoice(release)).root
    for file in files:
        _reformat(checkout, [file], lambda _, file=file: (other / file).read_text())


def edit_line(checkout, file, line, old, new):
    """Replace some text on one line. Nothing checks that this is harmless."""
    path = checkout.root / file
    lines = path.read_text().splitlines(keepends=True)
    if lines[line - 1].count(old) != 1:
        raise NotHarmless(f"{file}:{line} does not have {old!r} exactly once")
    lines[line - 1] = lines[line - 1].replace(old, new)
    path.write_text("".join(lines))


def ruff(source, *arguments):
    """Run ruff on some source, with no project's settings."""
    command = [sys.executable, "-m", "ruff", *arguments, "--isolated", "--no-cache", "-"]
    return subprocess.check_output(command, input=source, text=True)


def _reformat(checkout, patterns, change):
    for path in _matching(checkout, patterns):
        before = path.read_text()
        after = change(before)
        if _code(after) != _code(before):
            raise NotHarmless(f"the code of {path} would change")
        path.write_bytes(after.encode())


def _code(source):
    """Return a file's syntax tree as text, without its docstrings."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        has_body = isinstance(node, (ast.Module, ast.ClassDef, *FUNCTIONS))
        if has_body and ast.get_docstring(node) is not None:
            del node.body[0]
    return ast.dump(tree)


def _matching(checkout, patterns):
    for pattern in patterns:
        if not (paths := sorted(checkout.root.glob(pattern))):
            raise NotHarmless(f"no file matches {pattern}")
        yield from paths


def _files_with(checkout, word, pattern="*"):
    search = ("grep", "--untracked", "--files-with-matches", "--word-regexp", "--fixed-strings")
    try:
        return checkout.git(*search, word, "--", pattern).splitlines()
    except subprocess.CalledProcessError as error:
        if error.returncode != 1:  # That is git's status for no match.
            raise
        return []


def _replace_word(checkout, files, old, new):
    for path in (checkout.root / file for file in files):
        path.write_text(re.sub(rf"\b{re.escape(old)}\b", new, path.read_text()))


def _function(tree, dotted_name):
    node = tree
    for name in dotted_name.split("."):
        node = next((child for child in node.body if getattr(child, "name", None) == name), None)
        if node is None:
            raise NotHarmless(f"there is no {dotted_name}")
    return node


def _is_arg(node):
    return isinstance(node, ast.arg)


def _bound(nodes):
    """Return the names that some nodes give a value."""
    names = set()
    for node in nodes:
        match node:
            case ast.Name(name, ast.Store()) | ast.arg(name) | ast.FunctionDef(name):
                names.add(name)
    return names


def _read(nodes):
    """Return the names whose values some nodes use."""
    names = set()
    for node in nodes:
        match node:
            case ast.Name(name, ast.Load() | ast.Del()) | ast.AugAssign(ast.Name(name)):
                names.add(name)
    return names


TRANSFORMATIONS = {
    function.__name__: function
    for function in (
        rename,
        rename_locals,
        extract,
        move,
        line_length,
        unparse,
        crlf,
        document,
        reformat_cuda,
        revert,
        take_from_release,
        edit_line,
    )
}
