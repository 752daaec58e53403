"""Checks that no metadata builder writes to an object that another builder or the drafter uses.

A step's metadata is built twice: as the engine builds it, and with a deep copy of the arguments for
each builder. If no builder writes to anything shared, both builds give the same result. If the
results differ, the step is built again under a tracer, which finds the line that wrote.
"""

import copy
import linecache
from collections.abc import Callable, Container, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from mtpcheck._internal.results.judgement import Count, Coverage, Judgement
from mtpcheck._internal.results.model import Finding, Note
from mtpcheck._internal.results.pictures import Alias, Picture
from mtpcheck._internal.results.values import show
from mtpcheck._internal.scenarios.capabilities import MetadataCapabilities
from mtpcheck._internal.scenarios.metadata import MetadataScenario
from mtpcheck._internal.worker.debugger.journal import JOURNAL
from mtpcheck._internal.worker.engines.protocol import MetadataDriver, UnsupportedError
from mtpcheck._internal.worker.laws.arrays import overlap
from mtpcheck._internal.worker.laws.base import Law
from mtpcheck._internal.worker.laws.engine_package import EnginePackage
from mtpcheck._internal.worker.laws.metadata.constructors import find_wiped_members
from mtpcheck._internal.worker.laws.metadata.write_tracer import (
    FieldValue,
    Snapshot,
    Write,
    WriteTracer,
    changed_fields,
    snapshot,
)

_DRAFTER = "the drafter's metadata"


@dataclass
class _BuildSnapshots:
    """The inputs and outputs of one build of a step's metadata."""

    #: The arguments of each group's builder, at the time of the call.
    inputs: dict[int, Snapshot] = field(default_factory=dict)
    #: Each group's metadata. With shared arguments, it is read after all builders have run.
    outputs: dict[int, Snapshot] = field(default_factory=dict)
    #: With shared arguments, each group's metadata as it was when its builder returned it.
    as_returned: dict[int, Snapshot] = field(default_factory=dict)
    drafter: Snapshot = field(default_factory=dict)
    #: The kind of attention whose builder made each write, by the `id` of the `Write`.
    writers: dict[int, str] = field(default_factory=dict)


@dataclass(frozen=True)
class _Difference:
    """A field whose value in the shared build differs from its value in the isolated build."""

    holder: str
    field: str
    expected: FieldValue
    actual: FieldValue


class MetadataLaw(Law):
    def __init__(self, driver: MetadataDriver, engine_package: EnginePackage) -> None:
        self._driver, self._engine_package = driver, engine_package
        self.capabilities: MetadataCapabilities = driver.capabilities

    def coverage(self) -> Coverage:
        kinds, unsupported = self.capabilities.kinds, self.capabilities.unsupported
        notes = [Note("builders", ", ".join(kinds))]
        notes += [Note("not built", f"{kind}: {reason}") for kind, reason in unsupported.items()]
        return Coverage(required=["drafter", *kinds], notes=notes, counted=["fields"])

    def judge(self, scenario: MetadataScenario) -> Judgement:
        if unknown := set(scenario.groups) - set(self.capabilities.kinds):
            raise UnsupportedError(f"this engine has no {', '.join(sorted(unknown))} attention")
        if len(scenario.groups) > self.capabilities.max_groups:
            raise UnsupportedError(f"this engine has no step with {len(scenario.groups)} groups")
        judgement = Judgement()
        with JOURNAL.step(1, "construct an attention layer of each kind", judgement):
            for kind in dict.fromkeys(scenario.groups):
                with self._engine_package.reporting_crash("metadata", judgement):
                    judgement.findings += find_wiped_members(
                        partial(self._driver.construct, kind), self._engine_package
                    )
        with self._engine_package.reporting_crash("metadata", judgement):
            self._judge_builds(scenario, judgement)
        judgement.drop_repeated_findings()
        return judgement

    def _judge_builds(self, scenario: MetadataScenario, judgement: Judgement) -> None:
        with JOURNAL.step(
            2, "build the metadata, with a copy of the inputs for each group", judgement
        ):
            isolated = self._build(scenario, isolate=True)
            JOURNAL.write(partial(_describe_build, isolated, scenario))
        with JOURNAL.step(3, "build it as the engine does, with shared inputs", judgement):
            self._judge_shared_build(scenario, isolated, judgement)

    def _judge_shared_build(
        self, scenario: MetadataScenario, isolated: _BuildSnapshots, judgement: Judgement
    ) -> None:
        findings: list[Finding] = []
        differences: list[_Difference] = []
        if unexplained := _differences(isolated, self._build(scenario)):
            # A field that also differs between two isolated builds, such as a new scratch buffer,
            # was not changed by sharing.
            rebuilt = self._build(scenario, isolate=True)
            noise = {
                (difference.holder, difference.field)
                for difference in _differences(isolated, rebuilt)
            }
            tracer = WriteTracer(self._engine_package.relative_path)
            shared_build = self._build(scenario, tracer=tracer)
            differences = _differences(isolated, shared_build, noise)
            findings = self._findings(differences, tracer.writes, shared_build.writers)
        JOURNAL.write(partial(_describe_differences, differences))
        judgement.findings += findings
        if not findings:
            held = [isolated.drafter, *isolated.inputs.values(), *isolated.outputs.values()]
            count = Count(sum(map(len, held)) - len(unexplained))
            count.skip("as they differ from one build to the next", len(unexplained))
            judgement.add_count("fields", count)
        judgement.judged = [
            scenario.groups[group] for group, metadata in isolated.outputs.items() if metadata
        ]
        if judgement.judged and len(isolated.drafter) > 1:
            judgement.judged.append("drafter")

    def _build(
        self, scenario: MetadataScenario, isolate: bool = False, tracer: WriteTracer | None = None
    ) -> _BuildSnapshots:
        """Build the step's metadata. With `isolate`, each builder gets a copy of its arguments."""
        step, snapshots = self._driver.prepare(scenario), _BuildSnapshots()

        def recording_build(
            group: int, build: Callable[..., Any], *args: Any, **kwargs: Any
        ) -> Any:
            if isolate:
                args, kwargs = copy.deepcopy((args, kwargs))
            shared = [arg for arg in (*args, *kwargs.values()) if len(snapshot(arg)) > 1]
            snapshots.inputs[group] = {
                name: value for arg in shared for name, value in snapshot(arg).items()
            }
            if tracer:
                for number, arg in enumerate(shared):
                    tracer.hold(f"argument {number} of group {group}", arg)
            metadata = build(*args, **kwargs)
            snapshots.outputs[group] = snapshot(metadata)
            if tracer:
                tracer.hold(f"group {group}", metadata)
                for write in tracer.writes:
                    snapshots.writers.setdefault(id(write), scenario.groups[group])
            return metadata

        for group, builder in enumerate(step.builders):
            builder.build = partial(recording_build, group, builder.build)
        try:
            with tracer or nullcontext():
                built = step.run()
        finally:
            for builder in step.builders:
                vars(builder).pop("build", None)
        if not isolate:
            snapshots.as_returned = snapshots.outputs
            snapshots.outputs = {
                group: snapshot(built.groups[group]) for group in snapshots.outputs
            }
        snapshots.drafter = snapshot(built.drafter)
        return snapshots

    def _findings(
        self, differences: list[_Difference], writes: list[Write], writers: dict[int, str]
    ) -> list[Finding]:
        """Make one finding for each write, however many objects the write changed."""
        writes_by_key: dict[tuple[Any, ...], Write | None] = {}
        differences_by_key: dict[tuple[Any, ...], list[_Difference]] = {}
        for difference in differences:
            write = _responsible_write(difference, writes)
            key = (write.field, write.filename, write.line) if write else (difference.field,)
            writes_by_key.setdefault(key, write)
            differences_by_key.setdefault(key, []).append(difference)
        return [
            self._finding(write, writers.get(id(write), "last"), differences_by_key[key])
            for key, write in writes_by_key.items()
        ]

    def _finding(
        self, write: Write | None, builder: str, differences: list[_Difference]
    ) -> Finding:
        first = differences[0]
        affected = tuple(dict.fromkeys(difference.holder for difference in differences))
        holders = " and ".join(affected)
        expected, got = show(first.expected.value), show(first.actual.value)
        notes = (Note("expected", expected), Note("got", got))
        if write is None:
            message = (
                f"'{first.field}' in {holders} differs from what it is "
                "when each KV cache group is built from its own copy of the inputs."
            )
            return Finding(
                "metadata", "not-isolated", "error", message, subject=first.field, notes=notes
            )
        if write.in_place:
            rule, action = "shared-write", f"writes into '{write.field}' in place"
            fix = "compute a new tensor; a shallow copy of the metadata still shares this one"
        else:
            rule, action = "shared-rebind", f"replaces '{write.field}'"
            fix = "set it on a shallow copy of the metadata, or keep a copy for the other holder"
        source = linecache.getline(write.filename, write.line).strip()
        path = self._engine_package.relative_path(write.filename)
        writer = f"{write.function}() of the {builder} builder"
        alias = Alias(write.field, write.in_place, writer, affected, expected, got)
        return Finding(
            "metadata",
            rule,
            "error",
            f"{write.function}() {action}, which changes {holders}.\n    {source}",
            path,
            write.line if path else None,
            subject=f"{write.field} in the {builder} builder",
            notes=(*notes, Note("fix", fix)),
            picture=Picture(alias=alias),
        )


def _describe_build(build: _BuildSnapshots, scenario: MetadataScenario) -> Iterator[str]:
    holders = {f"group {n} ({scenario.groups[n]})": own for n, own in build.outputs.items()}
    for holder, fields in {**holders, _DRAFTER: build.drafter}.items():
        yield f"{holder}:"
        yield from (
            f"  {name} = {show(own.value)}" for name, own in fields.items() if own.value is not None
        )


def _describe_differences(differences: list[_Difference]) -> list[str]:
    return [
        f"{one.holder}: {one.field} = {show(one.actual.value)}, expected {show(one.expected.value)}"
        for one in differences
    ] or ["No field depends on whether the inputs are shared."]


def _differences(
    isolated: _BuildSnapshots, shared_build: _BuildSnapshots, noise: Container[tuple[str, str]] = ()
) -> list[_Difference]:
    """Compare two builds. `noise` has the (holder, field) pairs to ignore."""

    def between(holder: str, expected: Snapshot, actual: Snapshot) -> list[_Difference]:
        return [
            _Difference(holder, name, expected[name], actual.get(name, FieldValue(None, None)))
            for name in changed_fields(expected, actual)
            if (holder, name) not in noise
        ]

    differences = between(_DRAFTER, isolated.drafter, shared_build.drafter)
    for group in isolated.outputs.keys() & shared_build.outputs.keys():
        holder, outputs = f"group {group}'s metadata", shared_build.outputs[group]
        in_inputs = between(
            f"group {group}'s input", isolated.inputs[group], shared_build.inputs[group]
        )
        # A wrong input makes the builder's output wrong too, which is not a second bug. A later
        # write to that output still is one.
        right = shared_build.as_returned[group] if in_inputs else isolated.outputs[group]
        differences += in_inputs + between(holder, right, outputs)
    return differences


def _responsible_write(difference: _Difference, writes: list[Write]) -> Write | None:
    """Find the first write to the same object or memory, or else to a field of the same name."""
    rebinds = [write for write in writes if not write.in_place and write.field == difference.field]
    same_object = [write for write in rebinds if write.after.target is difference.actual.target]
    same_memory = [
        write
        for write in writes
        if write.in_place and overlap(write.after.memory, difference.actual.memory)
    ]
    same_name = [write for write in writes if write.field == difference.field]
    return next(iter(same_object + same_memory + same_name), None)
