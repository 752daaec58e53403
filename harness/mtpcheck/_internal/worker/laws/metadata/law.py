"""Builds a step's metadata twice: as the engine does, and with each builder on a private copy.

Sharing that nobody writes to gives the same result both ways. Where the results differ, a third
build under a watch finds the line that wrote.
"""

import copy
import linecache
from collections.abc import Callable, Container
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from mtpcheck._internal.results.judgement import Coverage, Judgement
from mtpcheck._internal.results.model import Finding, Note
from mtpcheck._internal.results.pictures import Alias, Picture
from mtpcheck._internal.results.values import show
from mtpcheck._internal.scenarios.capabilities import MetadataCapabilities
from mtpcheck._internal.scenarios.metadata import MetadataScenario
from mtpcheck._internal.worker.engines.protocol import MetadataDriver, UnsupportedError
from mtpcheck._internal.worker.laws.arrays import overlap
from mtpcheck._internal.worker.laws.base import Law, Tree
from mtpcheck._internal.worker.laws.metadata.constructors import wiped_members
from mtpcheck._internal.worker.laws.metadata.watch import (
    Cell,
    Snapshot,
    Watch,
    Write,
    changed_fields,
    snapshot,
)

_DRAFTER = "the drafter's metadata"


@dataclass
class _Seen:
    """What each holder had: a builder when it was called, and everyone at the end."""

    given: dict[int, Snapshot] = field(default_factory=dict)
    made: dict[int, Snapshot] = field(default_factory=dict)
    drafter: Snapshot = field(default_factory=dict)
    writers: dict[int, str] = field(default_factory=dict)  # the kind of builder, by the write's id


@dataclass(frozen=True)
class _Harm:
    holder: str
    field: str
    expected: Cell
    actual: Cell


class MetadataLaw(Law):
    def __init__(self, driver: MetadataDriver, tree: Tree) -> None:
        self._driver, self._tree = driver, tree
        self.capabilities: MetadataCapabilities = driver.capabilities

    def coverage(self) -> Coverage:
        kinds, unsupported = self.capabilities.kinds, self.capabilities.unsupported
        notes = [Note("builders", ", ".join(kinds))]
        notes += [Note("not built", f"{kind}: {why}") for kind, why in unsupported.items()]
        return Coverage(required=["drafter", *kinds], notes=notes)

    def judge(self, scenario: MetadataScenario) -> Judgement:
        if unknown := set(scenario.groups) - set(self.capabilities.kinds):
            raise UnsupportedError(f"this engine has no {', '.join(sorted(unknown))} attention")
        if len(scenario.groups) > self.capabilities.max_groups:
            raise UnsupportedError(f"this engine has no step with {len(scenario.groups)} groups")
        judgement = Judgement()
        for kind in dict.fromkeys(scenario.groups):
            judgement.findings += wiped_members(partial(self._driver.construct, kind), self._tree)
        alone = self._build(scenario, private=True)
        if _harms(alone, self._build(scenario)):
            # What differs between two builds of any kind, such as new scratch, is no harm.
            noise = {
                (h.holder, h.field) for h in _harms(alone, self._build(scenario, private=True))
            }
            watch = Watch(self._tree.relative)
            together = self._build(scenario, watch=watch)
            harms = _harms(alone, together, noise)
            judgement.findings += self._findings(harms, watch.writes, together.writers)
        judgement.judged = [scenario.groups[group] for group, made in alone.made.items() if made]
        judgement.judged += ["drafter"] * bool(judgement.judged and len(alone.drafter) > 1)
        return judgement

    def _build(
        self, scenario: MetadataScenario, private: bool = False, watch: Watch | None = None
    ) -> _Seen:
        step, seen = self._driver.prepare(scenario), _Seen()

        def observed(group: int, build: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            if private:
                args, kwargs = copy.deepcopy((args, kwargs))
            shared = [arg for arg in (*args, *kwargs.values()) if len(snapshot(arg)) > 1]
            seen.given[group] = {n: cell for arg in shared for n, cell in snapshot(arg).items()}
            if watch:
                for number, arg in enumerate(shared):
                    watch.hold(f"argument {number} of group {group}", arg)
            made = build(*args, **kwargs)
            seen.made[group] = snapshot(made)
            if watch:
                watch.hold(f"group {group}", made)
                for write in watch.writes:
                    seen.writers.setdefault(id(write), scenario.groups[group])
            return made

        for group, builder in enumerate(step.builders):
            builder.build = partial(observed, group, builder.build)
        try:
            with watch or nullcontext():
                built = step.run()
        finally:
            for builder in step.builders:
                vars(builder).pop("build", None)
        if not private:
            seen.made = {group: snapshot(built.groups[group]) for group in seen.made}
        seen.drafter = snapshot(built.drafter)
        return seen

    def _findings(
        self, harms: list[_Harm], writes: list[Write], writers: dict[int, str]
    ) -> list[Finding]:
        """One finding for each write, however many holders it reaches."""
        by_write: dict[tuple[Any, ...], tuple[Write | None, list[_Harm]]] = {}
        for harm in harms:
            write = _culprit(harm, writes)
            key = (write.field, write.filename, write.line) if write else (harm.field,)
            by_write.setdefault(key, (write, []))[1].append(harm)
        return [
            self._finding(write, writers.get(id(write), "last"), harmed)
            for write, harmed in by_write.values()
        ]

    def _finding(self, write: Write | None, builder: str, harms: list[_Harm]) -> Finding:
        first = harms[0]
        holders = " and ".join(dict.fromkeys(harm.holder for harm in harms))
        notes = [
            Note("expected", show(first.expected.value)),
            Note("got", show(first.actual.value)),
        ]
        if write is None:
            message = f"'{first.field}' in {holders} depends on the groups built beside it."
            return Finding(
                "metadata", "not-isolated", "error", message, subject=first.field, notes=(*notes,)
            )
        if write.in_place:
            rule, deed = "shared-write", f"writes into '{write.field}' in place"
            fix = "compute a new tensor; a shallow copy of the metadata still shares this one"
        else:
            rule, deed = "shared-rebind", f"replaces '{write.field}'"
            fix = "set it on a shallow copy of the metadata, or keep a copy for the other holder"
        source = linecache.getline(write.filename, write.line).strip()
        path = self._tree.relative(write.filename)
        harmed = tuple(dict.fromkeys(harm.holder for harm in harms))
        writer = f"{write.function}() of the {builder} builder"
        alias = Alias(write.field, write.in_place, writer, harmed, notes[0].text, notes[1].text)
        return Finding(
            "metadata",
            rule,
            "error",
            f"{write.function}() {deed}, which changes {holders}.\n    {source}",
            path,
            write.line if path else None,
            subject=f"{write.field} in the {builder} builder",
            notes=(*notes, Note("fix", fix)),
            picture=Picture(alias=alias),
        )


def _harms(alone: _Seen, together: _Seen, noise: Container[tuple[str, str]] = ()) -> list[_Harm]:
    def between(holder: str, expected: Snapshot, actual: Snapshot) -> list[_Harm]:
        return [
            _Harm(holder, name, expected[name], actual.get(name, Cell(None, None)))
            for name in changed_fields(expected, actual)
            if (holder, name) not in noise
        ]

    harms = between(_DRAFTER, alone.drafter, together.drafter)
    for group in alone.made.keys() & together.made.keys():
        # What a builder makes from a wrong input is wrong too, and no second bug.
        given = between(f"group {group}'s input", alone.given[group], together.given[group])
        made = between(f"group {group}'s metadata", alone.made[group], together.made[group])
        harms += given or made
    return harms


def _culprit(harm: _Harm, writes: list[Write]) -> Write | None:
    """The first write to this memory; failing that, to a field of this name."""
    rebinds = [w for w in writes if not w.in_place and w.field == harm.field]
    same_object = [w for w in rebinds if w.cell.target is harm.actual.target]
    into = [w for w in writes if w.in_place and overlap(w.cell.memory, harm.actual.memory)]
    by_name = [w for w in writes if w.field == harm.field]
    return next(iter(same_object + into + by_name), None)
