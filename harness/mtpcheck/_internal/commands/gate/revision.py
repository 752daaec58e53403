"""Makes a copy of an engine as it was at a git revision, without touching the user's checkout."""

import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from mtpcheck._internal.commands.git import Repository, ScratchCheckout
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install.cache import cache_entry, keep_newest
from mtpcheck._internal.install.engines import Engine, find_engine, package_in
from mtpcheck._internal.install.names import pinned
from mtpcheck._internal.install.sources import commit_of_export
from mtpcheck._internal.results.law_record import digest
from mtpcheck._internal.static.index.discover import NATIVE, NATIVE_FOLDERS
from mtpcheck._internal.worker.engines.spec import FromGit

_TREES_KEPT = 8
#: What checks read outside the package and the folders of kernels beside it.
_READ_OUTSIDE_THE_PACKAGE = (*NATIVE, "pyproject.toml")


@dataclass(frozen=True)
class Revision:
    """An earlier state of the engine under test."""

    #: As the user gave it.
    name: str
    commit: str
    engine: Engine
    #: A digest of its code. Two commits that differ only in other files have the same.
    code: str
    #: Whether the checkout's history has it. If not, a bug that is fixed only there looks new.
    is_ancestor: bool = True
    #: The folders of interpreted kernels that the commit lacks, so that it uses the work tree's.
    borrowed_kernels: tuple[str, ...] = ()


def revision_of(engine: Engine, name: str) -> Revision:
    """For an engine that is named as NAME@VERSION, `name` is another version."""
    if engine.url:
        raise UsageError("--since needs the engine's source, and a server shows none")
    pin = pinned(engine.choice.engine)
    if pin is None:
        return _from_checkout(engine, name)
    is_git = isinstance(pin.spec.installation, FromGit)
    python = engine.choice.python if is_git else None
    other = find_engine(replace(engine.choice, engine=f"{pin.spec.name}@{name}", python=python))
    commit = commit_of_export(other.root) if is_git else name
    return Revision(name, commit, other, digest(other.package))


def _from_checkout(engine: Engine, name: str) -> Revision:
    try:
        repository = Repository(engine.package)
        commit = repository.resolve(name)
    except UsageError as error:
        raise UsageError(f"--since {name}: {error}") from None
    files = repository.files(commit)
    now = engine.package.relative_to(repository.folder).as_posix()
    then = now if f"{now}/__init__.py" in files else package_in(files)
    if then is None or Path(then).name != engine.package.name:
        raise UsageError(f"--since {name}: that commit of {repository.folder} has no {now}/")

    beside = [Path(then).with_name(folder).as_posix() for folder in NATIVE_FOLDERS]
    folders = tuple(f"{folder}/" for folder in (then, *beside))

    def is_read(path: str) -> bool:
        return path.startswith(folders) or path.endswith(_READ_OUTSIDE_THE_PACKAGE)

    # Source that was not added to git yet belongs to the change, and not to the build.
    new_source = {path for path in repository.new_files(now) if path.endswith((".py", *NATIVE))}
    built = {
        then + path.removeprefix(now): source
        for path, source in repository.built_files(now).items()
        if source.exists() and path not in new_source
    }
    for folder in beside:  # A folder that is a link or a submodule has no files in the commit.
        source = engine.root / Path(folder).name
        if source.is_dir() and not any(path.startswith(f"{folder}/") for path in files):
            built[folder] = source.resolve()
    tracked = sorted((path, blob.object_id) for path, blob in files.items() if is_read(path))
    sizes = sorted((path, file.stat().st_size) for path, file in built.items())
    borrowed = {Path(folder).name for folder in beside if folder in built}
    kernels = tuple(f for f in engine.interpreted_folders if Path(f).parts[0] in borrowed)
    code = digest([tracked, sizes, *(_content_of(engine.root / folder) for folder in kernels)])

    def export(folder: Path) -> None:
        shutil.rmtree(folder / "tree", ignore_errors=True)
        ScratchCheckout(repository, folder / "tree", is_read, built).switch_to(commit)

    # The copy links to the built files of this checkout, so another checkout gets its own.
    entry = cache_entry("trees", digest([code, repository.folder if built else ""]), export)
    os.utime(entry)
    keep_newest(entry.parent, _TREES_KEPT)
    package = (entry / "tree" / then).resolve()
    choice = replace(engine.choice, engine=str(package.parent))
    copy = replace(engine, package=package, choice=choice)
    return Revision(name, commit, copy, code, repository.is_ancestor_of_head(commit), kernels)


def _content_of(folder: Path) -> str:
    files = sorted(file for file in folder.rglob("*") if file.suffix in NATIVE and file.is_file())
    return digest([(file.relative_to(folder), file.read_bytes()) for file in files])
