"""Follows `#include` lines, to find all that a file's meaning depends on."""

import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

_INCLUDE = re.compile(rb'^(?:\xef\xbb\xbf)?[ \t]*#[ \t]*include[ \t]*(["<])([^">\n]+)[">]', re.M)


@dataclass(frozen=True)
class Includes:
    #: The file itself and the headers of the tree that it includes, however indirectly.
    files: list[Path]
    #: The names of the included headers that the tree does not have.
    absent: list[str]
    #: A hash of the names and contents of `files`.
    digest: str


@dataclass(frozen=True)
class SourceTree:
    root: Path
    #: The folders under `root` that the build searches for headers.
    folders: Sequence[str]

    def includes(self, file: str) -> Includes:
        """Conditions such as `#ifdef` are ignored, so this may list more than the build reads."""
        files, absent, digest = [self.root / file], set[str](), hashlib.sha256()
        for path in files:
            content = path.read_bytes()
            digest.update(self.relative(path).encode() + b"\0" + content + b"\0")
            for bracket, written in _INCLUDE.findall(content):
                name, folders = os.fsdecode(written), [self.root / each for each in self.folders]
                if bracket == b'"':
                    folders.insert(0, path.parent)
                candidates = (Path(os.path.normpath(folder / name)) for folder in folders)
                header = next(filter(Path.is_file, candidates), None)
                if header is None:
                    absent.add(name)
                elif header not in files:
                    files.append(header)
        return Includes(files, sorted(absent), digest.hexdigest()[:24])

    def relative(self, path: Path) -> str:
        return Path(os.path.relpath(path, self.root)).as_posix()
