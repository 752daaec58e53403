"""Reads commits from the user's repository, and checks them out into a scratch folder.

Unlike `git bisect` or `git worktree`, this never touches the user's checkout: no git command here
takes a lock, runs a hook, or writes into the repository.
"""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install.git import run_git

_SYMLINK_MODE = "120000"
_EXECUTABLE_MODE = "100755"
_BLOBS_PER_CALL = 500


class Blob(NamedTuple):
    """A file in a commit."""

    mode: str
    object_id: str

    @property
    def is_symlink(self) -> bool:
        return self.mode == _SYMLINK_MODE


class Repository:
    """Read-only access to the git repository that contains a folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.expanduser()
        self.folder = (self.folder / self._git_text("rev-parse", "--show-cdup")).resolve()

    def resolve(self, revision: str) -> str:
        """Return the hash of the commit that a revision names."""
        try:
            return self._git_text("rev-parse", "--verify", "--end-of-options", f"{revision}^0")
        except UsageError:
            problem = f"{self.folder} has no commit {revision!r}{self.shallow_clone_hint()}"
            raise UsageError(problem) from None

    def merge_base(self, first: str, second: str) -> str:
        try:
            return self._git_text("merge-base", first, second)
        except UsageError:
            problem = (
                f"{first[:9]} and {second[:9]} have no common ancestor{self.shallow_clone_hint()}"
            )
            raise UsageError(problem) from None

    def is_ancestor_of_head(self, commit: str) -> bool:
        """Return False only if git can show that the commit is not in the history of HEAD."""
        with suppress(UsageError):
            return bool(self.shallow_clone_hint()) or self.merge_base(commit, "HEAD") == commit
        return True

    def parents(self, commit: str) -> list[str]:
        return self._git_text("rev-parse", f"{commit}^@").split()

    def candidates(self, bad: str, good: Iterable[str]) -> list[str]:
        """The commits reachable from `bad` and from no good one, the best midpoint first."""
        lines = self._git_text("rev-list", "--bisect-all", bad, "--not", *good, "--").splitlines()
        return [line.split()[0] for line in lines]

    def describe(self, commit: str) -> str:
        """Return a commit's short hash, date and subject."""
        options = ("--no-show-signature", "--abbrev=9", "--format=%h %as %s")
        return self._git_text("log", "-1", *options, commit, "--")

    def files(self, commit: str) -> dict[str, Blob]:
        """The files of a commit, by path. Paths that could escape a checkout are left out."""
        return dict(self._tree_entries(commit, "blob"))

    def submodules(self, commit: str) -> list[str]:
        return [path for path, _ in self._tree_entries(commit, "commit")]

    def maybe_changed_since(self, commit: str) -> list[str]:
        """The tracked files and submodules that may differ between a commit and the work tree.

        A file that was only touched is listed too. `git diff` would leave it out, but it rewrites
        the index to do so.
        """
        options = ("-z", "--name-only", "--ignore-submodules=none")
        return _split_on_nul(self._git("diff-index", *options, commit, "--"))

    def built_files(self, package: str) -> dict[str, Path]:
        """The package's untracked files, such as compiled libraries and a version file."""
        if self._git_text("rev-parse", "--is-inside-work-tree") != "true":
            return {}
        names = _split_on_nul(self._git("ls-files", "--others", "-z", "--", package))
        return {
            name: self.folder / name
            for name in names
            if "__pycache__" not in name and not name.endswith("/")
        }

    def new_files(self, package: str) -> set[str]:
        """The package's untracked files that git does not ignore."""
        listed = self._git("ls-files", "--others", "--exclude-standard", "-z", "--", package)
        return set(_split_on_nul(listed))

    def contents(self, blobs: list[Blob]) -> Iterator[bytes]:
        """Yield the content of each blob, in order."""
        for start in range(0, len(blobs), _BLOBS_PER_CALL):
            batch = blobs[start : start + _BLOBS_PER_CALL]
            data = self._git("cat-file", "--batch", stdin=[blob.object_id for blob in batch])
            # For each blob, git prints a header "ID blob SIZE", the content, and a newline.
            header = 0
            for blob in batch:
                body = data.index(b"\n", header) + 1
                size = data[header:body].split()[-1]
                if not size.isdigit():
                    raise UsageError(f"{self.folder} lacks the object {blob.object_id}")
                yield data[body : body + int(size)]
                header = body + int(size) + 1

    def shallow_clone_hint(self) -> str:
        """Return a sentence to append to an error about missing history, or "" if none is due."""
        if self._git_text("rev-parse", "--is-shallow-repository") == "true":
            return ". It is a shallow clone; run `git fetch --unshallow`."
        return ""

    def _tree_entries(self, commit: str, wanted_kind: str) -> Iterator[tuple[str, Blob]]:
        for entry in _split_on_nul(self._git("ls-tree", "-r", "-z", "--full-tree", commit)):
            head, _, path = entry.partition("\t")
            mode, kind, object_id = head.split()
            if kind == wanted_kind and not {"", ".", "..", ".git"} & set(path.split("/")):
                yield path, Blob(mode, object_id)

    def _git_text(self, *args: str) -> str:
        return self._git(*args).decode(errors="replace").strip()

    def _git(self, *args: str, stdin: Iterable[str] = ()) -> bytes:
        return run_git(self.folder, *args, stdin="\n".join(stdin).encode())


class ScratchCheckout:
    """A folder that holds one commit at a time. A switch writes only the files that differ."""

    def __init__(
        self,
        repository: Repository,
        folder: Path,
        include: Callable[[str], bool] = lambda path: True,
        built_files: dict[str, Path] | None = None,
    ) -> None:
        """Only the paths that `include` accepts are checked out.

        Each of `built_files` is symlinked into the folder, unless the commit has that path itself.
        """
        self.folder = folder
        self._repository = repository
        self._include = include
        self._built_files = built_files or {}
        #: What is in the folder, by path: a commit's blob, or the target of a built file's link.
        self._present: dict[str, Blob | Path] = {}
        # An empty .git marks the project's root, so that no settings are looked for above it.
        (folder / ".git").mkdir(parents=True)

    def switch_to(self, commit: str) -> None:
        files = {
            path: blob
            for path, blob in self._repository.files(commit).items()
            if self._include(path)
        }
        try:
            for path, present in list(self._present.items()):
                if files.get(path) != present:
                    self._remove(path)
            new = {path: blob for path, blob in files.items() if path not in self._present}
            contents = self._repository.contents(list(new.values()))
            for (path, blob), content in zip(new.items(), contents, strict=True):
                self._write(path, blob, content)
            for path, source in self._built_files.items():
                if target := self._prepare_target(path):
                    target.symlink_to(source)
                    self._present[path] = source
        except OSError as error:
            raise UsageError(f"cannot export {commit[:9]} into {self.folder}: {error}") from error

    def _prepare_target(self, path: str) -> Path | None:
        """Create a new file's parent folders, and return where to write the file.

        Returns None if the path is taken, or if it passes through a symlink, which could lead out
        of the scratch folder.
        """
        target = self.folder / path
        under_symlink = any(str(parent) in self._present for parent in Path(path).parents)
        if under_symlink or os.path.lexists(target):
            return None
        target.parent.mkdir(parents=True, exist_ok=True)
        return target

    def _write(self, path: str, blob: Blob, content: bytes) -> None:
        if (target := self._prepare_target(path)) is None:
            return
        if blob.is_symlink:
            target.symlink_to(os.fsdecode(content))
        else:
            target.write_bytes(content)
            if blob.mode == _EXECUTABLE_MODE:
                target.chmod(0o755)
        self._present[path] = blob

    def _remove(self, path: str) -> None:
        target = self.folder / path
        target.unlink()
        del self._present[path]
        # Python validates bytecode by the source's size and its time in whole seconds, so it could
        # take another commit's bytecode for current.
        shutil.rmtree(target.parent / "__pycache__", ignore_errors=True)
        with suppress(OSError):  # an empty folder would be importable as a namespace package
            os.removedirs(target.parent)


def _split_on_nul(output: bytes) -> list[str]:
    return [os.fsdecode(name) for name in output.split(b"\0") if name]
