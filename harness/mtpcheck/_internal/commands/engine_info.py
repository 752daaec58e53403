"""What was checked, and where its source is published, for links to a line at its commit."""

import re
from dataclasses import replace
from pathlib import Path

from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install.cache import output_of
from mtpcheck._internal.install.engines import Engine
from mtpcheck._internal.install.worker_process import Worker
from mtpcheck._internal.results.model import EngineInfo

_UPSTREAM = {
    "vllm": "https://github.com/vllm-project/vllm",
    "fastdeploy": "https://github.com/PaddlePaddle/FastDeploy",
}
_REMOTE = re.compile(
    r"(?:https?://(?:[^/]*@)?(?P<web>[\w.-]+(?::\d+)?)/"
    r"|(?:ssh|git)://(?:[^/]*@)?(?P<ssh>[\w.-]+)(?::\d+)?/"
    r"|[\w.-]+@(?P<scp>[\w.-]+):/?)"
    r"(?P<path>[\w.~/-]+?)(?:\.git)?/?"
)


def describe(worker: Worker) -> EngineInfo:
    engine, facts = worker.engine, dict(worker.facts)
    facts["stand_ins"] = tuple(facts.get("stand_ins", ()))
    facts["args"] = tuple(f"{name}={value}" for name, value in sorted(engine.choice.args.items()))
    facts |= {"model": engine.choice.model, "imported": worker.imported}
    if engine.url:
        return EngineInfo(engine.kind.name, engine.url, **facts)
    info = EngineInfo(engine.kind.name, str(engine.root), python=engine.python, **facts)
    return _with_origin(info, engine)


def _with_origin(info: EngineInfo, engine: Engine) -> EngineInfo:
    """Add the commit and the remote, as far as they can be known."""
    name, pinned, revision = engine.choice.engine.partition("@")
    if pinned and name == "fastdeploy":  # exported into a folder that is named for the commit
        return replace(info, commit=engine.root.name.rpartition("-")[2], remote=_UPSTREAM[name])
    if pinned and name == "vllm":
        return replace(info, commit=f"v{revision}", remote=_UPSTREAM[name])
    # An installed package may lie inside some other project's checkout.
    if not _git(engine.package, "ls-files", "__init__.py"):
        return info
    root = engine.root
    remotes = _git(root, "remote").split()
    chosen = ["origin"] if "origin" in remotes else remotes[:1]
    edited = _git(root, "diff", "--name-only", "--relative", "-z", "HEAD", "--", engine.package)
    edited += _git(root, "ls-files", "--others", "--exclude-standard", "-z", "--", engine.package)
    return replace(
        info,
        commit=_git(root, "rev-parse", "--verify", "HEAD").strip() or None,
        remote=web_address(_git(root, "remote", "get-url", *chosen).strip()) if chosen else None,
        folder=_git(root, "rev-parse", "--show-prefix").strip("\n"),
        edited=tuple(sorted(filter(None, edited.split("\0")))),
    )


def web_address(remote: str) -> str | None:
    """A git remote as the address of its pages. A user or token in it is left out."""
    found = _REMOTE.fullmatch(remote)
    if found is None:
        return None
    return f"https://{found['web'] or found['ssh'] or found['scp']}/{found['path']}"


def _git(folder: Path, *words: str | Path) -> str:
    """Empty where there is no git or no checkout. It leaves the checkout's index alone."""
    try:
        said = output_of(["git", "--no-optional-locks", "-C", folder, *words])
    except UsageError:
        return ""
    return said.decode(errors="replace")
