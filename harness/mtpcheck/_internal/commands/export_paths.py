"""Keeps the paths of this machine out of an exported test, which is committed elsewhere."""

import os
import re
from pathlib import Path
from typing import Any

from mtpcheck._internal.install.checkpoints import TINY, hub_name_of
from mtpcheck._internal.install.engines import Engine, is_name
from mtpcheck._internal.report.python_source import Code, literal

#: The first slash of an absolute path. Those of a URL, a relative path or a division do not match.
_ROOT = r"(?:(?<=file://)|(?<![\w./)\]-]))/(?![\s/])"
#: The folders of an absolute path in a message. Outside quotes, a folder may have up to four words.
_FOLDERS = re.compile(
    rf"""(?<=['"]){_ROOT}[^'"\n]*/(?=[^'"\n]*['"])"""
    rf"""|{_ROOT}(?:[^\s/'"]+(?: [^\s/'"]+){{0,3}}/)+"""
)
#: A path in a longer argument. It ends at a quote, a separator, or the next option or path.
_INNER_PATH = re.compile(rf"""~?{_ROOT}.*?(?=["',;:]|\s+[-/]|\s*$)""", re.MULTILINE)


class PortablePaths:
    """Replaces the paths among an engine's arguments by what finds them on another machine."""

    def __init__(self, engine: Engine, target: Path) -> None:
        self._folder = target.absolute().parent.resolve()
        self._checkout = None if is_name(engine.choice.engine) else engine.root
        #: The environment variables from which the test reads a path, with their values here.
        self.variables: dict[str, str] = {}
        self.has_relative_paths = False

    def replaced(self, value: Any, name: str) -> Any:
        """Return the value with code in place of each path. `name` goes into variables' names."""
        if isinstance(value, dict):
            return {key: self.replaced(item, f"{name}_{key}") for key, item in value.items()}
        if isinstance(value, list):
            return [self.replaced(item, f"{name}_{index}") for index, item in enumerate(value)]
        if not isinstance(value, str):
            return value
        path = value.removeprefix(TINY)
        if not path.startswith(("/", "~")):
            return self._with_inner_paths_replaced(value, name)
        prefix = f"{literal(TINY)} + " if value.startswith(TINY) else ""
        return hub_name_of(value) or Code(prefix + self._code_for(path, name))

    def _with_inner_paths_replaced(self, text: str, name: str) -> str | Code:
        paths = [found for found in _INNER_PATH.finditer(text) if _is_local(found[0])]
        if not paths:
            return text
        parts, start = [], 0
        for number, found in enumerate(paths, 1):
            parts.append(literal(text[start : found.start()]))
            parts.append(self._code_for(found[0], f"{name}_path_{number}"))
            start = found.end()
        if rest := text[start:]:
            parts.append(literal(rest))
        return Code(" + ".join(parts))

    def _code_for(self, given: str, name: str) -> str:
        path, checkout = Path(given).resolve(), self._checkout
        if checkout and path.is_relative_to(checkout) and self._folder.is_relative_to(checkout):
            self.has_relative_paths = True
            return f"str(HERE / {literal(os.path.relpath(path, self._folder))})"
        variable = f"MTPCHECK_TEST_{identifier(name).upper()}"
        self.variables[variable] = given
        return f"os.environ[{literal(variable)}]"


def without_folders(text: str) -> str:
    """Shorten each absolute path in a message to the name of its file."""
    return _FOLDERS.sub(".../", text)


def identifier(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")


def _is_local(path: str) -> bool:
    """Text such as a route also begins with a slash, but not with a folder of this machine."""
    if not path.isprintable():
        return False
    return path.startswith("~") or os.path.isdir(Path(*Path(path).parts[:2]))  # noqa: PTH112
