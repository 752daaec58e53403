"""Turns lowered statements into closures, which leave the threads that go on in their frame."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mtpcheck._internal.worker.fault_record import Site
from mtpcheck._internal.worker.kernels.cuda.expressions import Expressions
from mtpcheck._internal.worker.kernels.cuda.machine import Machine
from mtpcheck._internal.worker.kernels.cuda.numbers import DTYPES, Array, Value, binary, count_true
from mtpcheck._internal.worker.kernels.cuda.places import Node
from mtpcheck._internal.worker.kernels.cuda.summing_loops import (
    SummingLoop,
    summing_loop,
    totals,
    visited_indices,
)
from mtpcheck._internal.worker.kernels.cuda.threads import (
    Code,
    Frame,
    Grid,
    Threads,
    Variable,
    grid_of,
    joined,
    split,
    threads_where,
)

#: A function's body. It returns each group of threads that has returned, with its value.
Body = Callable[[Frame, Sequence[Value]], list[tuple[Threads, Value]]]


@dataclass(frozen=True)
class _Closure:
    """A lambda, with the variables that were in scope when it was made."""

    body: Body
    variables: list[Any]

    def run(self, grid: Grid, threads: Threads, arguments: Sequence[Value]) -> Value:
        return self.body(Frame(grid, threads, self.variables.copy()), arguments)


class Statements(Expressions):
    def __init__(self, machine: Machine, function: dict[str, Any], hits: dict[str, None]) -> None:
        """Each statement that runs adds its probe to the keys of `hits`."""
        super().__init__(machine, function)
        self._path, self._name, self._hits = function["path"], function["name"], hits

    @abstractmethod
    def probe(self, lines: list[int]) -> str: ...

    def body(self, parameters: list[int], statements: list[Node]) -> Body:
        declarers, machine = list(map(self.declarer, parameters)), self.machine
        block = self._block(statements)

        def run(frame: Frame, arguments: Sequence[Value]) -> list[tuple[Threads, Value]]:
            machine.callers.append(machine.site)
            for declare, argument in zip(declarers, arguments, strict=False):
                declare(frame, argument)
            block(frame)
            machine.site = machine.callers.pop()
            return frame.returned

        return run

    def _lambda(self, parameters: list[int], statements: list[Node]) -> Code:
        with self.branch():
            body = self.body(parameters, statements)
        return lambda frame: _Closure(body, frame.variables.copy())

    def _block(self, statements: list[Node]) -> Code:
        machine, hits = self.machine, self._hits
        steps = [(*self._statement_of(lines), self.expression(node)) for lines, node in statements]

        def run(frame: Frame) -> None:
            for site, probe, step in steps:
                if site:
                    machine.site, hits[probe] = site, None
                step(frame)
                if frame.threads is None:
                    return

        return run

    def _statement_of(self, lines: list[int]) -> tuple[Site | None, str]:
        """Return the site and the probe of a statement. One in our own headers has neither."""
        if lines and self._path:
            return Site(self._path, lines[0], self._name), self.probe(lines)
        return None, ""

    def _branch_block(self, statements: list[Node]) -> Code:
        with self.branch():
            return self._block(statements)

    def _do(self, node: Node) -> Code:
        return self.expression(node)

    def _break(self) -> Code:
        def run(frame: Frame) -> None:
            frame.broken.append(frame.threads)
            frame.threads = None

        return run

    def _continue(self) -> Code:
        def run(frame: Frame) -> None:
            frame.continued.append(frame.threads)
            frame.threads = None

        return run

    def _return(self, value: Node | None) -> Code:
        evaluate = value and self.expression(value)

        def run(frame: Frame) -> None:
            frame.returned.append((frame.threads, evaluate(frame) if evaluate else None))
            frame.threads = None

        return run

    def _goto(self, label: str, goes_forward: bool) -> Code:
        """Threads leave as if they returned the label, and `until_label` takes them back."""
        if not goes_forward:
            return lambda frame: self.machine.refuse("a goto that jumps back or into a block")

        def run(frame: Frame) -> None:
            frame.returned.append((frame.threads, label))
            frame.threads = None

        return run

    def _until_label(self, label: str, statements: list[Node]) -> Code:
        block = self._branch_block(statements)

        def run(frame: Frame) -> None:
            entered, arrived, others = frame.threads, list[Threads](), list[Any]()
            block(frame)
            for threads, value in frame.returned:
                if isinstance(value, str) and value == label:
                    arrived.append(threads)
                else:
                    others.append((threads, value))
            frame.returned = others
            frame.threads = joined([frame.threads, *arrived], entered)

        return run

    def _if(self, condition: Node, then: list[Node], otherwise: list[Node]) -> Code:
        test = self.expression(condition)
        if_true, if_false = self._branch_block(then), self._branch_block(otherwise)

        def run(frame: Frame) -> None:
            threads, chosen = frame.threads, test(frame)
            if type(chosen) is Array:
                count = count_true(chosen)
                if 0 < count < len(threads):
                    takers = frame.threads = threads[chosen]
                    if_true(frame)
                    first = frame.threads
                    if otherwise or first is not takers:
                        frame.threads = threads[~chosen]
                        if_false(frame)
                        threads = joined((first, frame.threads), threads)
                    frame.threads = threads
                    return
                chosen = count
            if chosen:
                if_true(frame)
            elif otherwise:
                if_false(frame)

        return run

    def _loop(
        self,
        start: Node | None,
        condition: Node | None,
        step: Node | None,
        body: list[Node],
        tests_first: bool,
        polls: bool = False,
    ) -> Code:
        """A loop that `polls` memory may be waiting for a thread that lockstep has set aside."""
        machine, may_return = self.machine, _may_return(body)
        with self.branch():
            begin = self.expression(start or ["sequence", []])
            test = self.expression(condition or ["const", "bool", 1])
            iterate = self._branch_block(body)
            advance = self.expression(step or ["sequence", []])
            summing = summing_loop(start, condition, step, body) if tests_first else None
            sum_at_once = summing and self._summer(summing, body[0][0])

        def run(frame: Frame) -> None:
            entered, site, returns = frame.threads, machine.site, len(frame.returned)
            outer = frame.broken, frame.continued
            done, continued = frame.broken, frame.continued = list[Threads](), list[Threads]()
            begin(frame)
            if sum_at_once and sum_at_once(frame):
                frame.broken, frame.continued = outer
                return
            for count in range(machine.iteration_limit):
                if tests_first or count:
                    if may_return:
                        frame.threads, leaving = split(frame.threads, test(frame))
                        done.append(leaving)
                    else:  # All threads come out again, so it does not matter which leave here.
                        frame.threads = threads_where(frame.threads, test(frame))
                    if frame.threads is None:
                        break
                began = frame.threads
                iterate(frame)
                if continued:
                    frame.threads = joined([frame.threads, *continued], began)
                    continued.clear()
                if frame.threads is None:
                    break
                machine.site = site
                advance(frame)
            else:
                if len(frame.threads) < frame.grid.size and polls:
                    machine.refuse("a loop that waits for another thread")
                machine.stop("endless-loop", f"is still in a loop after {count + 1:,} iterations")
            frame.threads = entered if len(frame.returned) == returns else joined(done, entered)
            frame.broken, frame.continued = outer

        return run

    def _summer(self, loop: SummingLoop, lines: list[int]) -> Callable[[Frame], bool] | None:
        """Return a function that runs the whole loop if it can, and says whether it has."""
        if not all(map(self._is_plain_register, loop.variables)):
            return None
        machine, hits, type_name = self.machine, self._hits, loop.total[1]
        statement = self._statement_of(lines)
        get_first, get_end, term = (
            self._load(loop.index),
            *map(self.expression, (loop.end, loop.term)),
        )
        others = [(variable[2], self._load(variable)) for variable in loop.others]
        get_total, set_total = self._load(loop.total), self._setter(loop.total[2], type_name)
        add = binary("+", type_name)

        def run(frame: Frame) -> bool:
            first, end = get_first(frame), get_end(frame)
            indices = visited_indices(first, end, loop.step, machine.iteration_limit)
            if indices is None:
                return False
            # The term is computed by made-up threads, one for each index.
            grid = grid_of((1, 1, 1), (len(indices), 1, 1))
            each_index = Frame(grid, grid.threads, frame.variables.copy())
            for slot, get in others:
                if type(value := get(frame)) is Array:
                    return False
                each_index.variables[slot] = Variable(value, grid.threads)
            numbers = indices.astype(DTYPES[loop.index[1]])
            each_index.variables[loop.index[2]] = Variable(numbers, grid.threads)
            site, probe = statement
            if site:
                machine.site, hits[probe] = site, None
            sums = totals(loop, first, end, indices, term(each_index))
            set_total(frame, add(get_total(frame), sums))
            return True

        return run

    def _switch(self, value: Node, cases: list[Node]) -> Code:
        evaluate = self.expression(value)
        blocks = [(label, self._branch_block(statements)) for label, statements in cases]
        labels = [label for label, _ in cases if label is not None]
        has_default = len(labels) < len(cases)

        def run(frame: Frame) -> None:
            entered, chosen, outer = frame.threads, evaluate(frame), frame.broken
            if type(chosen) is Array:
                is_unlisted: Value = ~np.isin(chosen, np.array(labels, chosen.dtype))
            else:
                is_unlisted = chosen not in labels
            frame.broken = [] if has_default else [split(entered, is_unlisted)[0]]
            frame.threads = None
            for label, block in blocks:
                arriving, _ = split(entered, is_unlisted if label is None else chosen == label)
                frame.threads = joined((frame.threads, arriving), entered)
                if frame.threads is not None:
                    block(frame)
            frame.threads = joined([frame.threads, *frame.broken], entered)
            frame.broken = outer

        return run


def _may_return(node: Any) -> bool:
    """Say whether lowered code has a statement by which threads may leave all loops around it."""
    if not isinstance(node, list) or not node:
        return False
    return node[0] in ("return", "goto") or any(map(_may_return, node))
