"""Runs all iterations of a loop that only sums integers at once.

Kernels often have each thread add up the lengths of the rows before its own:

    for (int i = first; i < end; i += step) total += term(i);

In lockstep that takes as many iterations as the batch has rows. If the term is the same for every
thread, it is computed once for each index that some thread visits, with the usual checks of memory.
Each thread then looks its total up among the running sums.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mtpcheck._internal.worker.kernels.cuda.numbers import DTYPES, Array, Value
from mtpcheck._internal.worker.kernels.cuda.places import Node

_INTEGERS = ("i32", "u32", "i64", "u64")
#: The kinds of node that have no effect, and whose value follows from their operands alone.
_PURE = (
    *("const", "load", "variable", "memory", "offset"),
    *("cast", "unary", "binary", "compare", "select", "and", "or"),
)
#: With fewer indices than this, the ordinary loop is as fast.
_FEWEST_INDICES = 8


@dataclass(frozen=True)
class SummingLoop:
    """The parts of such a loop. `index`, `total` and each of `others` is a "variable" node."""

    index: Node
    end: Node
    step: int
    total: Node
    term: Node
    #: The variables of the term, apart from the index.
    others: list[Node]
    #: All the variables that the loop reads or writes.
    variables: list[Node]


def summing_loop(
    start: Node | None, condition: Node | None, step: Node | None, body: list[Node]
) -> SummingLoop | None:
    """Take a lowered `for` loop apart, or return None if it has another form."""
    match start, condition, step, body:
        case (
            ["sequence", [["declare", slot, _]]],
            ["compare", "<", "i32" | "i64", ["load", ["variable", _, tested] as index], end],
            ["update", advanced, "+", step_type, ["const", _, int(stride)], _],
            [[_, ["do", ["update", ["variable", total_type, _] as total, "+", sum_type, term, _]]]],
        ):
            in_end, in_term = (
                [node for node in _nodes(part) if node[0] == "variable"] for part in (end, term)
            )
            if (
                (tested, advanced, step_type) == (slot, index, index[1])
                and stride > 0
                and total_type == sum_type in _INTEGERS
                and all(node[0] in _PURE for part in (end, term) for node in _nodes(part))
                and index not in (*in_end, total)
                and total not in (*in_end, *in_term)
            ):
                others = [variable for variable in in_term if variable != index]
                variables = [index, total, *in_end, *others]
                return SummingLoop(index, end, stride, total, term, others, variables)
    return None


def _nodes(node: Node) -> Iterator[Node]:
    """Yield a node and all below it. Below one that is not pure, lists may be other things."""
    yield node
    if node[0] in _PURE:
        for part in node[1:]:
            if isinstance(part, list):
                yield from _nodes(part)


def visited_indices(first: Value, end: Value, step: int, limit: int) -> Value:
    """Return the indices that any thread visits, or None if the ordinary loop must run.

    Threads must all start at one index, or else each within the first step.
    """
    largest = end.item(end.argmax()) if type(end) is Array else end
    if not _FEWEST_INDICES <= largest < limit or step >= limit or np.min(first) < 0:
        return None
    if type(first) is not Array:
        indices = np.arange(first, largest, step)
    elif first.max() < step:
        ends = np.zeros(step, np.int64)
        np.maximum.at(ends, first, np.asarray(end, np.int64))
        indices = np.flatnonzero(np.arange(largest) < np.resize(ends, largest))
    else:
        return None
    return indices if len(indices) >= _FEWEST_INDICES else None


def totals(loop: SummingLoop, first: Value, end: Value, indices: Value, terms: Value) -> Value:
    """Return each thread's sum, given the term at each of the visited indices."""
    step, dtype = loop.step, DTYPES[loop.total[1]]
    rows = indices.item(-1) // step + 2
    table = np.zeros(rows * step, dtype)
    table[indices + step] = terms  # The first row is for threads that add nothing.
    column = first % step
    row = np.clip((np.maximum(end, 0) - column + step - 1) // step, 0, rows - 1)
    sums = table.reshape(rows, step).cumsum(axis=0, dtype=dtype)[row, column]
    return sums if type(sums) is Array else sums.item()
