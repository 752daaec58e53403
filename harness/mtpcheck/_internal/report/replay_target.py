"""Says which engine `mtpcheck replay` will use for a run's findings, on the reader's machine."""

import re

from mtpcheck._internal.results.model import EngineInfo

# A result of an earlier release does not say how its engine was named, but its root shows it.
_IN_CACHE = re.compile(r".*/mtpcheck/(?:envs|sources)/(\w+)-([^/]+)(?:/.*)?")
_INSTALLED = ("site-packages", "dist-packages")


def replay_target(engine: EngineInfo | None) -> list[tuple[str, str]]:
    """Return labelled sentences. `commands/replay_engine.py` makes the choices that they state."""
    if engine is None:
        return []
    if engine.root.startswith(("http://", "https://")):
        return [("engine", "A server. Add its URL to the command, as it will be sent your key.")]
    name = _named_as(engine)
    if name is None:
        facts = [
            (
                "engine",
                f"The run's checkout, {engine.root}, if your machine has it. Otherwise the "
                f"checkout of {engine.name} in the folder where you run the command.",
            )
        ]
    elif "@" in name:
        facts = [("engine", f"{name}, which mtpcheck sets up in its cache if it is not there.")]
    elif name == engine.name:
        facts = [("engine", f"The {name} engine that is installed on your machine.")]
    else:
        facts = [("engine", f"{name}.")]
    if engine.name != "reference" and name in (None, engine.name):
        where = "your active environment, or one from mtpcheck setup"
        facts.append(("Python", f"The run's, if your machine has it. Otherwise {where}."))
    if engine.commit and name is None:
        edits = ", with uncommitted changes" if engine.edited else ""
        facts.append(("found at", f"Commit {engine.commit}{edits}."))
    if engine.device not in (None, "cpu"):
        facts.append(("device", f"{engine.device}. Add --device cpu to try it without one."))
    return facts


def _named_as(engine: EngineInfo) -> str | None:
    if engine.named_as:
        return engine.named_as
    if cached := _IN_CACHE.fullmatch(engine.root):
        return "@".join(cached.groups())
    return engine.name if engine.root.endswith(_INSTALLED) else None
