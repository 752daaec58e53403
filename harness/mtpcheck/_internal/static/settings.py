"""Reads the `[tool.mtpcheck]` table of a project's `pyproject.toml`."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Final

from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.files import decode_text
from mtpcheck._internal.results.model import SOURCE_CHECKS, Finding
from mtpcheck._internal.static.index.discover import absolute
from mtpcheck._internal.static.rules.catalogue import is_rule_name, names_rule

_KEYS: Final = ("checks", "exclude", "ignore", "baseline", "all-warnings")


@dataclass(frozen=True)
class Settings:
    """A project's settings. `folder` is the one that holds its `pyproject.toml`."""

    folder: Path = Path()
    checks: tuple[str, ...] = SOURCE_CHECKS
    exclude: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    baseline: Path | None = None
    all_warnings: bool = False

    def ignores(self, finding: Finding) -> bool:
        return any(names_rule(name, finding.check, finding.rule) for name in self.ignore)

    def excludes(self, file: str) -> bool:
        """Whether an `exclude` pattern matches a file or one of its folders.

        A pattern with a `/` is matched from the project's top, and one without at any depth.
        """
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
    """The settings of the nearest project that has any, at or above a file or folder."""
    path = absolute(path)
    for folder in (path, *path.parents):
        if folder.name in ("site-packages", "dist-packages"):
            break  # an installed package does not belong to the project around its environment
        file = folder / "pyproject.toml"
        if file.is_file() and (table := _read_table(file)) is not None:
            return _parse_table(file, table)
        if (folder / ".git").exists():
            break
    return Settings()


def _read_table(file: Path) -> Any:
    try:
        content = file.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}") from error
    text = decode_text(content, errors="replace")
    if "mtpcheck" not in text:
        return None  # a file that does not mention mtpcheck need not even be valid TOML
    import tomllib  # slow to import, and most projects have no settings

    try:
        tools = tomllib.loads(text).get("tool")
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{file} is not valid TOML: {error}") from None
    return tools.get("mtpcheck") if isinstance(tools, dict) else None


def _parse_table(file: Path, table: Any) -> Settings:
    def invalid(problem: str) -> UsageError:
        return UsageError(f"{file}, [tool.mtpcheck]: {problem}")

    def strings(key: str) -> tuple[str, ...]:
        value = table.get(key, [])
        if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
            raise invalid(f"'{key}' must be a list of strings")
        return tuple(value)

    if not isinstance(table, dict):
        raise invalid("it must be a table")
    if unknown := [key for key in table if key not in _KEYS]:
        raise invalid(f"there is no setting '{unknown[0]}'; there are {', '.join(_KEYS)}")
    if unknown := [name for name in strings("checks") if name not in SOURCE_CHECKS]:
        raise invalid(f"there is no check '{unknown[0]}'; there are {', '.join(SOURCE_CHECKS)}")
    if unknown := [name for name in strings("ignore") if not is_rule_name(name)]:
        raise invalid(f"there is no rule '{unknown[0]}' to ignore")
    if "checks" in table and not table["checks"]:
        raise invalid("'checks' is empty")
    baseline = table.get("baseline")
    if not isinstance(baseline, str | None):
        raise invalid("'baseline' must be a path")
    if not isinstance(table.get("all-warnings", False), bool):
        raise invalid("'all-warnings' must be true or false")
    return Settings(
        file.parent,
        tuple(name for name in SOURCE_CHECKS if name in (strings("checks") or SOURCE_CHECKS)),
        strings("exclude"),
        strings("ignore"),
        file.parent / baseline if baseline else None,
        table.get("all-warnings", False),
    )
