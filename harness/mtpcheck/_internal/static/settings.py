"""`[tool.mtpcheck]` in a project's `pyproject.toml`."""

import tomllib
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Final

from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.results.model import SOURCE_CHECKS
from mtpcheck._internal.static.rules.catalogue import is_rule_name

_KEYS: Final = ("checks", "exclude", "ignore", "baseline")


@dataclass(frozen=True)
class Settings:
    folder: Path = Path()
    checks: tuple[str, ...] = SOURCE_CHECKS
    exclude: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    baseline: Path | None = None

    def excludes(self, file: str) -> bool:
        """A pattern names a file or folder from the project's top; without a `/`, anywhere."""
        if not self.exclude or not Path(file).is_relative_to(self.folder):
            return False
        parts = Path(file).relative_to(self.folder).parts
        prefixes = ["/".join(parts[: length + 1]) for length in range(len(parts))]
        return any(
            fnmatchcase(name, pattern.removeprefix("./").strip("/"))
            for pattern in self.exclude
            for name in (prefixes if "/" in pattern.rstrip("/") else parts)
        )


def find_settings(path: Path) -> Settings:
    """Those of the nearest project at or above an absolute path that has any."""
    for folder in (path, *path.parents):
        if folder.name in ("site-packages", "dist-packages"):
            break  # an installed package does not belong to the project around its environment
        file = folder / "pyproject.toml"
        if file.is_file() and (table := _table(file)) is not None:
            return _settings(file, table)
        if (folder / ".git").exists():
            break
    return Settings()


def _table(file: Path) -> Any:
    try:
        content = file.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}") from error
    encoding = "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    text = content.decode(encoding, errors="replace")
    if "mtpcheck" not in text:
        return None  # not ours to judge, however it is written
    try:
        tools = tomllib.loads(text).get("tool")
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{file} is not valid TOML: {error}") from None
    return tools.get("mtpcheck") if isinstance(tools, dict) else None


def _settings(file: Path, table: Any) -> Settings:
    def refuse(problem: str) -> UsageError:
        return UsageError(f"{file}, [tool.mtpcheck]: {problem}")

    def texts(key: str) -> tuple[str, ...]:
        value = table.get(key, [])
        if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
            raise refuse(f"'{key}' must be a list of strings")
        return tuple(value)

    if not isinstance(table, dict):
        raise refuse("it must be a table")
    for key in table.keys() - _KEYS:
        raise refuse(f"there is no setting '{key}'; there are {', '.join(_KEYS)}")
    for name in set(texts("checks")) - set(SOURCE_CHECKS):
        raise refuse(f"there is no check '{name}'; there are {', '.join(SOURCE_CHECKS)}")
    for name in (name for name in texts("ignore") if not is_rule_name(name)):
        raise refuse(f"there is no rule '{name}' to ignore")
    if "checks" in table and not table["checks"]:
        raise refuse("'checks' is empty")
    baseline = table.get("baseline")
    if not isinstance(baseline, str | None):
        raise refuse("'baseline' must be a path")
    return Settings(
        file.parent,
        tuple(name for name in SOURCE_CHECKS if name in (texts("checks") or SOURCE_CHECKS)),
        texts("exclude"),
        texts("ignore"),
        file.parent / baseline if baseline else None,
    )
