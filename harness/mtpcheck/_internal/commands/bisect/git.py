"""A repository that is only read, and a scratch folder that holds one of its commits at a time.

No command here takes a lock, runs a hook or a filter, or writes into the repository.
"""

import os
import shutil
import subprocess
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mtpcheck._internal.errors import UsageError

_LINK, _EXECUTABLE = "120000", "100755"
_BLOBS_AT_ONCE = 500


class Blob(NamedTuple):
    mode: str
    name: str


class Repository:
    def __init__(self, folder: Path) -> None:
        self._folder = folder.expanduser()
        try:
            up = self._text("rev-parse", "--show-cdup")
        except UsageError as error:
            raise UsageError(f"{error}. Name the engine's repository with --repo.") from None
        self._folder = (self._folder / up).resolve()

    def commit(self, revision: str) -> str:
        try:
            return self._text("rev-parse", "--verify", "--end-of-options", f"{revision}^0")
        except UsageError:
            problem = f"{self._folder} has no commit {revision!r}{self._if_shallow()}"
            raise UsageError(problem) from None

    def merge_base(self, first: str, second: str) -> str:
        try:
            return self._text("merge-base", first, second)
        except UsageError:
            problem = f"{first[:9]} and {second[:9]} have no common ancestor{self._if_shallow()}"
            raise UsageError(problem) from None

    def parents(self, commit: str) -> list[str]:
        return self._text("rev-parse", f"{commit}^@").split()

    def suspects(self, bad: str, good: Iterable[str]) -> list[str]:
        """What `bad` has and no good commit has. The first one splits the rest most evenly."""
        lines = self._text("rev-list", "--bisect-all", bad, "--not", *good, "--").splitlines()
        return [line.split()[0] for line in lines]

    def describe(self, commit: str) -> str:
        form = ("--no-show-signature", "--abbrev=9", "--format=%h %as %s")
        return self._text("log", "-1", *form, commit, "--")

    def files(self, commit: str) -> dict[str, Blob]:
        files = {}
        for entry in _names(self._git("ls-tree", "-r", "-z", "--full-tree", commit)):
            head, _, path = entry.partition("\t")
            mode, kind, name = head.split()
            if kind == "blob" and not {"", ".", "..", ".git"} & set(path.split("/")):
                files[path] = Blob(mode, name)
        return files

    def built_files(self, package: str) -> dict[str, Path]:
        """What a build has left in the work tree's package: compiled libraries, a version file."""
        if self._text("rev-parse", "--is-inside-work-tree") != "true":
            return {}
        names = _names(self._git("ls-files", "--others", "-z", "--", package))
        return {n: self._folder / n for n in names if "__pycache__" not in n and n[-1] != "/"}

    def contents(self, blobs: list[Blob]) -> Iterator[bytes]:
        for start in range(0, len(blobs), _BLOBS_AT_ONCE):
            some = blobs[start : start + _BLOBS_AT_ONCE]
            data, at = self._git("cat-file", "--batch", lines=[blob.name for blob in some]), 0
            for blob in some:
                body = data.index(b"\n", at) + 1
                size = data[at:body].split()[-1]
                if not size.isdigit():
                    raise UsageError(f"{self._folder} lacks the object {blob.name}")
                yield data[body : body + int(size)]
                at = body + int(size) + 1

    def _if_shallow(self) -> str:
        shallow = self._text("rev-parse", "--is-shallow-repository") == "true"
        return ". It is a shallow clone; run `git fetch --unshallow`." * shallow

    def _text(self, *words: str) -> str:
        return self._git(*words).decode(errors="replace").strip()

    def _git(self, *words: str, lines: Iterable[str] = ()) -> bytes:
        command = ["git", "--no-optional-locks", "-C", str(self._folder), *words]
        try:
            done = subprocess.run(command, input="\n".join(lines).encode(), capture_output=True)
        except OSError as error:
            raise UsageError(f"bisect needs git: {error.strerror}") from error
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip().removeprefix("fatal: ")
            raise UsageError(f"git, in {self._folder}: {said}")
        return done.stdout


class Export:
    """Going to another commit writes only the files that differ."""

    def __init__(
        self,
        repository: Repository,
        folder: Path,
        wanted: Callable[[str], bool] = lambda path: True,
        borrowed: dict[str, Path] | None = None,
    ) -> None:
        """`borrowed` files are linked in, wherever a commit has nothing of that name."""
        self.folder = folder
        self._repository, self._wanted, self._borrowed = repository, wanted, borrowed or {}
        self._held: dict[str, Blob | Path] = {}
        # It marks the top of a project, so that no settings are looked for above it.
        (folder / ".git").mkdir(parents=True)

    def go_to(self, commit: str) -> None:
        files = {p: blob for p, blob in self._repository.files(commit).items() if self._wanted(p)}
        try:
            for path, held in list(self._held.items()):
                if files.get(path) != held:
                    self._remove(path)
            new = {path: blob for path, blob in files.items() if path not in self._held}
            contents = self._repository.contents(list(new.values()))
            for (path, blob), content in zip(new.items(), contents, strict=True):
                self._write(path, blob, content)
            for path, source in self._borrowed.items():
                if place := self._free_place(path):
                    place.symlink_to(source)
                    self._held[path] = source
        except OSError as error:
            raise UsageError(f"cannot export {commit[:9]} into {self.folder}: {error}") from error

    def _free_place(self, path: str) -> Path | None:
        """Nothing is written through a link, which may lead out of the scratch folder."""
        place = self.folder / path
        through = any(str(parent) in self._held for parent in Path(path).parents)
        if through or os.path.lexists(place):
            return None
        place.parent.mkdir(parents=True, exist_ok=True)
        return place

    def _write(self, path: str, blob: Blob, content: bytes) -> None:
        if (place := self._free_place(path)) is None:
            return
        if blob.mode == _LINK:
            place.symlink_to(os.fsdecode(content))
        else:
            place.write_bytes(content)
            if blob.mode == _EXECUTABLE:
                place.chmod(0o755)
        self._held[path] = blob

    def _remove(self, path: str) -> None:
        place = self.folder / path
        place.unlink()
        del self._held[path]
        # Bytecode is judged by size and whole seconds, so another commit's could pass for current.
        shutil.rmtree(place.parent / "__pycache__", ignore_errors=True)
        with suppress(OSError):  # an empty folder would import as a package
            os.removedirs(place.parent)


def _names(output: bytes) -> list[str]:
    return [os.fsdecode(name) for name in output.split(b"\0") if name]
