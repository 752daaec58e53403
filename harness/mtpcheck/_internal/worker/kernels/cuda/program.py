"""Finds the functions of a tree of CUDA sources, calls them, and tells what went wrong."""

import linecache
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from mtpcheck._internal.worker.fault_record import Fault, Site
from mtpcheck._internal.worker.inspection import INSPECTION, untraced
from mtpcheck._internal.worker.kernels.cuda.call_cache import CallCache, Effects
from mtpcheck._internal.worker.kernels.cuda.faults import (
    FatalFaultError,
    NotInterpretedError,
    ThrownError,
)
from mtpcheck._internal.worker.kernels.cuda.functions import Function
from mtpcheck._internal.worker.kernels.cuda.includes import SourceTree
from mtpcheck._internal.worker.kernels.cuda.library.tensors import Tensor, tensors_in
from mtpcheck._internal.worker.kernels.cuda.machine import LEAST_ITERATION_LIMIT, Machine
from mtpcheck._internal.worker.kernels.cuda.memory import Allocation
from mtpcheck._internal.worker.kernels.cuda.numbers import Value
from mtpcheck._internal.worker.kernels.cuda.parser_client import ParserClient
from mtpcheck._internal.worker.kernels.cuda.threads import HOST

_SUFFIXES = (".cu", ".cc", ".cpp")
#: The bytes in uninitialised memory. As integers they are negative, zero and positive.
_FILLER, *_OTHER_FILLERS = 0xA5, 0x00, 0x5A
#: What Python raises if a value is not what the interpreter expects, such as a function in memory.
_SURPRISES = (
    *(AssertionError, AttributeError, LookupError, MemoryError),
    *(OverflowError, TypeError, ValueError),
)


@dataclass(frozen=True)
class _Outcome:
    """What one call has done."""

    result: Value
    error: FatalFaultError | ThrownError | None
    #: Each older allocation that it wrote to, with its content before the call and after it.
    changes: list[tuple[Allocation, bytes, bytes]]
    faults: list[Fault]
    probes: dict[str, None]

    def restore(self, after: bool) -> None:
        for allocation, before, later in self.changes if after else reversed(self.changes):
            allocation.bytes[:] = later if after else before


class _Snapshot:
    """What a call can change apart from the bytes in memory."""

    def __init__(self, machine: Machine, arguments: Sequence[Value]) -> None:
        self._statics, self._messages = dict(machine.statics), list(machine.messages)
        self._lasting = machine.memory.lasting_table()
        values = [*arguments, *machine.statics.values()]
        self._lists = [(value, list(value)) for value in values if type(value) is list]
        self._tensors = [(t, t.alias()) for t in tensors_in(list(machine.statics.values()))]

    def restore(self, machine: Machine) -> None:
        machine.statics, machine.messages = dict(self._statics), list(self._messages)
        machine.memory.restore_lasting(self._lasting)
        for items, content in self._lists:
            items[:] = content
        for tensor, earlier in self._tensors:
            vars(tensor).update(vars(earlier))


class Program:
    def __init__(
        self,
        tree: SourceTree,
        report: Callable[[Fault], None],
        hits: dict[str, None] | None = None,
    ) -> None:
        """`report` gets each fault that a call survives, and `hits` a key for each statement."""
        self.tree, self._report = tree, report
        self._all_hits = {} if hits is None else hits
        #: The probes of the statements that the current call has run.
        self.hits: dict[str, None] = {}
        self.machine, self.parser = Machine(self._source_line), ParserClient(tree)
        self._calls = CallCache(self.machine)
        self.functions: dict[tuple[str, str], Function] = {}
        self._by_name: dict[str, list[Function]] = {}
        self._revisions: dict[Path, Program] = {}

    @cached_property
    def sources(self) -> dict[str, bytes]:
        """The content of each file that a build could compile, by its path in the tree."""
        paths = {
            path for folder in self.tree.folders for path in (self.tree.root / folder).rglob("*.c*")
        }
        compiled = (path for path in sorted(paths) if path.suffix in _SUFFIXES and path.is_file())
        return {self.tree.relative(path): path.read_bytes() for path in compiled}

    def find(self, name: str, file: str | None = None) -> Function:
        """Find the definition of a function in `file`, or else in the one file that has it."""
        if file and (function := Function(self, file, (name,))).lowered:
            return function
        found = self.definitions(name)
        if len(found) != 1:
            raise NotInterpretedError(f"the C++ has {len(found)} definitions of {name}, not one")
        return found[0]

    def definitions(self, name: str) -> list[Function]:
        """Return the function of that name from each file that defines exactly one."""
        if name not in self._by_name:
            definition = re.compile(rb"\b%s\s*\([^;{}]*\)\s*\{" % name.encode())
            functions = [
                Function(self, path, (name,))
                for path, text in self.sources.items()
                if name.encode() in text and definition.search(text)
            ]
            self._by_name[name] = [function for function in functions if function.lowered]
        return self._by_name[name]

    def restart(self) -> None:
        """Forget static variables, as a new process would."""
        self.machine.statics.clear()
        self.machine.messages.clear()
        self.machine.memory.restore_lasting({})

    def call(self, function: Function, arguments: Sequence[Value]) -> Value:
        """Call a host function with numbers, `Tensor`s, and lists for containers and optionals."""
        if root := INSPECTION.earlier_roots.get(function.file):
            function = self._earlier(root).find(function.chain[0], function.file)
        key = None if INSPECTION.before_write else self._calls.key(function, arguments)
        effects = self._calls.repeat(key, arguments) if key else None
        error = None
        if not effects:
            statics = dict(self.machine.statics)
            with untraced():
                outcome = self._checked_run(function, arguments)
            effects, error = Effects(outcome.result, outcome.faults, outcome.probes), outcome.error
            changed = [allocation for allocation, _, _ in outcome.changes]
            has_lasting_effects = (
                self.machine.messages
                or self.machine.statics != statics
                or not set(changed).isdisjoint(self.machine.memory.lasting())
            )
            if key and not error and not has_lasting_effects:
                self._calls.remember(key, arguments, changed, effects)
        self._all_hits.update(effects.probes)
        for fault in effects.faults:
            self._report(fault)
        if error:
            raise error
        return effects.result

    def _earlier(self, root: Path) -> "Program":
        """Return the program of another revision. It runs on this one's machine."""
        if root not in self._revisions:
            earlier = self._revisions[root] = Program(replace(self.tree, root=root), self._report)
            earlier.machine = self.machine
        return self._revisions[root]

    def _checked_run(self, function: Function, arguments: Sequence[Value]) -> _Outcome:
        """Run a call, and find out whether an uninitialised value reaches its outputs."""
        machine = self.machine
        largest = max((tensor.size for tensor in tensors_in(arguments)), default=0)
        machine.iteration_limit = max(LEAST_ITERATION_LIMIT, 2 * largest)
        start = _Snapshot(machine, arguments)
        outcome = self._run(function, arguments, _FILLER)
        if suspects := dict(machine.suspects):
            end = _Snapshot(machine, arguments)
            try:
                is_affected = self._depends_on_filler(function, arguments, start, outcome)
            finally:
                end.restore(machine)
            if is_affected:
                machine.site, name = next(iter(suspects.items()))
                machine.is_in_kernel = False
                problem = f"reads {name} before it is set, and its outputs depend on the value"
                fault = machine.fault("uninitialised-value", problem)
                # The other faults may only follow from the filler.
                error = FatalFaultError(fault) if outcome.error else None
                outcome = replace(outcome, error=error, faults=[] if error else [fault])
        return outcome

    def _run(self, function: Function, arguments: Sequence[Value], filler: int) -> _Outcome:
        machine, result = self.machine, None
        error: FatalFaultError | ThrownError | None = None
        machine.memory.begin_call(filler)
        machine.faults, machine.suspects, machine.environment_read = {}, {}, {}
        machine.is_in_kernel, machine.callers = False, []
        self.hits.clear()
        try:
            with np.errstate(all="ignore"):
                returned = function.run(HOST, HOST.threads, arguments)
            result = returned[0][1] if returned else None
        except ZeroDivisionError:
            error = FatalFaultError(machine.fault("crash", "divides an integer by zero"))
        except (FatalFaultError, ThrownError) as raised:
            error = raised
        except RecursionError:
            machine.refuse("C++ that is nested so deeply")
        except _SURPRISES as surprise:
            machine.refuse(f"this use of C++, on which it fails with {surprise!r}")
        machine.memory.end_call()
        changes = [
            (allocation, before, bytes(allocation.bytes) if machine.suspects else b"")
            for allocation, before in machine.memory.changes()
        ]
        return _Outcome(result, error, changes, list(machine.faults.values()), dict(self.hits))

    def _depends_on_filler(
        self,
        function: Function,
        arguments: Sequence[Value],
        start: _Snapshot,
        first: _Outcome,
    ) -> bool:
        """Repeat a call with other fillers, and leave memory as the first call has left it."""
        outputs = _outputs(arguments, first)
        first.restore(after=False)
        try:
            for filler in _OTHER_FILLERS:
                start.restore(self.machine)
                other = self._run(function, arguments, filler)
                other_outputs = _outputs(arguments, other)
                other.restore(after=False)
                if bool(first.error) != bool(other.error) or _differ(
                    outputs, other_outputs, filler
                ):
                    return True
            return False
        finally:
            first.restore(after=True)

    def _source_line(self, site: Site) -> str:
        return linecache.getline(str(Path(self.tree.root, site.path)), site.line).strip()


def _outputs(arguments: Sequence[Value], outcome: _Outcome) -> list[tuple[bool, bytes]]:
    """Return the content of each argument and result, after whether the call has allocated it."""
    tensors: list[Tensor] = [*tensors_in(arguments), *tensors_in([outcome.result])]
    number = repr(outcome.result) if isinstance(outcome.result, int | float) else ""
    contents = [(t.is_new, bytes(t.allocation.bytes)) for t in tensors if t.allocation]
    return [(False, number.encode()), *contents]


def _differ(first: list[tuple[bool, bytes]], second: list[tuple[bool, bytes]], filler: int) -> bool:
    """Compare outputs. A part of a new tensor that neither call has written does not count."""
    if [len(content) for _, content in first] != [len(content) for _, content in second]:
        return True
    for (is_new, one), (_, other) in zip(first, second, strict=True):
        a, b = np.frombuffer(one, np.uint8), np.frombuffer(other, np.uint8)
        if ((a != b) & ~(is_new & (a == _FILLER) & (b == filler))).any():
            return True
    return False
