"""Finds the file that a baseline entry names.

An entry's `path` starts from the root of the scan that wrote it, which may have been a checkout, a
package or a folder inside one. Its `full_path` does not depend on that. Entries of early releases
lack it, so their root is worked out from the files that exist.
"""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

PROJECT_MARKERS = (".git", "pyproject.toml", "setup.py", "setup.cfg")
_MAX_FOLDERS_WITHOUT_INIT = 3


def outermost_package(path: Path) -> Path:
    """The outermost package that holds a path, or else the path itself.

    Folders in between may lack `__init__.py`.
    """
    top, gap = path, 0
    for folder in (path, *path.parents) if path.is_dir() else path.parents:
        if (folder / "__init__.py").is_file():
            top, gap = folder, 0
            continue
        gap += 1
        is_environment = folder.name in ("site-packages", "dist-packages")
        if gap > _MAX_FOLDERS_WITHOUT_INIT or is_environment or _is_project_root(folder):
            break
    return top


def full_path(root: Path, path: str) -> str:
    """A file's path from the folder of its outermost package, or else from its project's top."""
    file = Path(os.path.normpath(root / path))
    if (package := outermost_package(file)) != file:
        return file.relative_to(package.parent).as_posix()
    others = [folder for folder in (Path.cwd(), root) if folder in file.parents]
    top = next(filter(_is_project_root, file.parents), others[0] if others else root)
    return _relative(file, top)


def locate(
    root: Path, entries: Sequence[tuple[str | None, str | None]], seen: Iterable[str]
) -> list[str | None]:
    """For the `path` and `full_path` of each entry, give the file's path from `root`.

    `seen` are the paths of the run's findings. The result has their spelling.
    """
    spelling = {_normalize(path): path for path in seen}
    paths = {_normalize(path) for entry in entries for path in entry if path}
    bases = [root, *root.parents, *_subfolders(root)]
    bases += [
        root / found.removesuffix(path)
        for path in sorted(paths)
        for found in spelling
        if found.endswith(f"/{path}")
    ]
    bases = list(dict.fromkeys(bases))

    def files(path: str) -> dict[Path, str]:
        """The files that a path names, by the folder from which it does so."""
        named = {base: _relative(base / path, root) for base in bases}
        return {
            base: spelling.get(file, file)
            for base, file in named.items()
            if file in spelling or os.path.isfile(root / file)  # noqa: PTH113
        }

    existing = {path: files(path) for path in paths}
    # The entries of early releases were most likely written from the folder that fits most of them.
    votes = Counter(
        b for path, full in entries if path and not full for b in existing[_normalize(path)]
    )

    def find(path: str, full: str | None) -> str:
        candidates = existing[path]
        if full:
            for file in (*candidates.values(), *existing[full].values()):
                if _normalize(full_path(root, file)) == full:
                    return file
            # The file is gone, unless it is in no package and the project's top is not marked.
            for base in (root, *root.parents):
                if _normalize(full_path(root, _relative(base / full, root))) == full:
                    if any(map(_is_project_root, (base, *base.parents))) or not candidates:
                        return _relative(base / full, root)
                    break
        if candidates:
            return candidates[max(candidates, key=lambda base: votes[base])]
        # The entry may start above the package, as in "src/", in a tree that has no such folder.
        parts = path.split("/")
        for tail in ("/".join(parts[start:]) for start in range(1, len(parts) - 1)):
            for file in files(tail).values():
                if _normalize(full_path(root, file)) == tail:
                    return file
        holding = (base for base in (root, *root.parents) if os.path.isdir(base / parts[0]))  # noqa: PTH112
        return _relative(next(holding, root) / path, root)

    found = {
        (path, full): find(_normalize(path), full and _normalize(full))
        for path, full in set(entries)
        if path
    }
    return [found[path, full] if path else None for path, full in entries]


def _subfolders(root: Path) -> list[Path]:
    """The folders from which a part of the tree is likely to have been scanned."""
    with suppress(OSError):
        folders = [*root.glob("[!.]*/"), *root.glob("src/*/"), *root.glob("python/*/")]
        return sorted(folder for folder in folders if folder.is_dir())
    return []


def _is_project_root(folder: Path) -> bool:
    return any((folder / marker).exists() for marker in PROJECT_MARKERS)


def _relative(file: Path, root: Path) -> str:
    return os.path.relpath(file, root).replace(os.sep, "/")


def _normalize(path: str) -> str:
    """Return one spelling for a non-ASCII path on every system.

    macOS decomposes accented letters, and under an ASCII locale Python decodes them as surrogates.
    """
    with suppress(UnicodeError):
        path = path.encode(errors="surrogateescape").decode()
    return unicodedata.normalize("NFC", path)
