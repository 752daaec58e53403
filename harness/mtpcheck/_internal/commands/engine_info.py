"""Describes the engine that was checked, with the commit and remote for links to its source."""

import re
from dataclasses import replace
from pathlib import Path

from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install.engines import Engine, is_name
from mtpcheck._internal.install.git import run_git
from mtpcheck._internal.install.names import pinned
from mtpcheck._internal.install.sources import commit_of_export
from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.results.model import EngineInfo, Finding
from mtpcheck._internal.scenarios.extra_models import name_of_model
from mtpcheck._internal.worker.engines.spec import FromWheel

_REMOTE = re.compile(
    r"(?:https?://(?:[^/]*@)?(?P<web>[\w.-]+(?::\d+)?)/"
    r"|(?:ssh|git)://(?:[^/]*@)?(?P<ssh>[\w.-]+)(?::\d+)?/"
    r"|[\w.-]+@(?P<scp>[\w.-]+):/?)"
    r"(?P<path>[\w.~/-]+?)(?:\.git)?/?"
)


def describe_engine(pool: WorkerPool) -> EngineInfo:
    """Describe a pool's engine. What only the engine can say is missing until it has started."""
    engine, facts = pool.engine, dict(pool.facts)
    facts["stand_ins"] = tuple(facts.get("stand_ins", ()))
    facts["args"] = tuple(f"{name}={value}" for name, value in sorted(engine.choice.args.items()))
    facts |= {"model": engine.choice.model, "imported": pool.imported}
    if engine.url:
        return EngineInfo(engine.spec.name, engine.url, **facts)
    facts["named_as"] = engine.choice.engine if is_name(engine.choice.engine) else None
    info = EngineInfo(engine.spec.name, str(engine.root), python=engine.python, **facts)
    return _with_origin(info, engine)


def naming_model(finding: Finding, engine: Engine) -> Finding:
    """Say in a finding which model and drafter showed it, if the user has chosen either."""
    if not (engine.choice.model or engine.drafter_arguments):
        return finding
    return finding.on_models([name_of_model(engine.choice.model, engine.drafter_arguments)])


def _with_origin(info: EngineInfo, engine: Engine) -> EngineInfo:
    """Add the commit and the remote, as far as they can be known."""
    if pin := pinned(engine.choice.engine):
        if isinstance(pin.spec.installation, FromWheel):
            commit = pin.spec.installation.tag_prefix + pin.version
        else:
            commit = commit_of_export(engine.root)
        return replace(info, commit=commit, remote=pin.spec.repository)
    # An installed package may lie inside another project's checkout, whose commit is not its own.
    if not _git(engine.package, "ls-files", "__init__.py"):
        return info
    root = engine.root
    remotes = _git(root, "remote").split()
    chosen = ["origin"] if "origin" in remotes else remotes[:1]
    folder = _git(root, "rev-parse", "--show-prefix").strip("\n")
    # `git diff` would rewrite the index. Each entry is two letters, a space and a path.
    code = (str(engine.package), *engine.spec.kernel_folders)
    status = _git(root, "status", "--porcelain", "-z", "--no-renames", "-uall", "--", *code)
    edited = {entry[3:].removeprefix(folder) for entry in status.split("\0") if entry}
    return replace(
        info,
        commit=_git(root, "rev-parse", "--verify", "HEAD").strip() or None,
        remote=web_address(_git(root, "remote", "get-url", *chosen).strip()) if chosen else None,
        folder=folder,
        edited=tuple(sorted(edited)),
    )


def web_address(remote: str) -> str | None:
    """Convert a git remote to the repository's web address, without any user name or token."""
    found = _REMOTE.fullmatch(remote)
    if found is None:
        return None
    return f"https://{found['web'] or found['ssh'] or found['scp']}/{found['path']}"


def _git(folder: Path, *arguments: str | Path) -> str:
    """Return git's output, or "" if it fails or is missing."""
    try:
        return run_git(folder, *arguments).decode(errors="replace")
    except UsageError:
        return ""
