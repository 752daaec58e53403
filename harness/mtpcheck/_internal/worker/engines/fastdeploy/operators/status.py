"""A request's state between steps: its history, its stops, and its wait for a KV block.

A request ends with an end token, which takes the place of the token after a stop sequence, or of
the last token that its limit allows.
"""

from collections.abc import Iterator

import numpy as np

from mtpcheck._internal.worker.engines.fastdeploy.operators.ragged import clear, one_thread_each
from mtpcheck._internal.worker.engines.fastdeploy.operators.registry import (
    Flags,
    IntRows,
    Ints,
    LongRows,
    Longs,
    Unused,
    stands_for,
)
from mtpcheck._internal.worker.engines.fastdeploy.operators.verification import until_end
from mtpcheck._internal.worker.engines.protocol import Array

_NONE = -1


def _stops(sequences: Array, sizes: Array, wanted: Array) -> Iterator[tuple[int, list[int]]]:
    """Each stop sequence of the wanted rows."""
    for row, number in np.argwhere((sizes[: len(wanted)] > 0) & wanted[:, None]):
        yield row, sequences[row, number, : sizes[row, number]].tolist()


@stands_for("set_value_by_flags_and_idx.cu")
def set_value_by_flags_and_idx(
    history: LongRows, inputs: LongRows, lengths: Ints, prefill: Ints, cached: Ints,
    prompt_lengths: Longs, done: Longs, stopped: Flags,
) -> None:  # fmt: skip
    """Without drafts, the history gains the token that this step was fed."""
    rows = np.flatnonzero(
        (~stopped & (done > 0) & ((prefill != 0) | (cached != 0)))[: len(lengths)]
    )
    history[rows, (prompt_lengths + done)[rows]] = inputs[rows, np.maximum(prefill[rows] - 1, 0)]


@stands_for("stop_generation_multi_ends.cu")
def set_stop_value_multi_ends(
    sampled: Longs, stopped: Flags, lengths: Ints, ends: Longs, upcoming: Longs, history: LongRows,
    prompt_lengths: Longs, done: Longs, sequences: LongRows, sizes: IntRows, least: Longs,
    beams: bool,
) -> None:  # fmt: skip
    batch = len(sampled)
    idle = stopped[:batch] & (lengths[:batch] == 0)
    may_stop = (done >= least)[:batch]
    ending = stopped[:batch] & ~idle
    ending |= ~idle & may_stop & np.isin(sampled, ends) & (not beams)
    for row, stop in _stops(sequences, sizes, may_stop):
        output = history[row, prompt_lengths[row] :][: done[row]].tolist()
        ending[row] |= output[-len(stop) :] == stop
    sampled[idle], sampled[ending] = _NONE, ends[0]
    upcoming[:batch] = np.where(idle & ~ending, upcoming[:batch], sampled)
    stopped[:batch] |= ending


@stands_for("speculate_decoding/speculate_set_stop_value_multi_seqs.cu")
def speculate_set_stop_value_multi_seqs(
    emitted: LongRows, counts: Ints, history: LongRows, prompt_lengths: Longs, done: Longs,
    stopped: Flags, lengths: Unused, sequences: LongRows, sizes: IntRows, ends: Longs,
    least: Longs,
) -> None:  # fmt: skip
    """The least length is held against the end of the whole step, not of the stop."""
    for row, stop in _stops(
        sequences, sizes, (~stopped & (done + counts >= least))[: len(emitted)]
    ):
        output = history[row, prompt_lengths[row] :][: done[row]].tolist()
        for at in range(max(counts[row], 1)):
            if [*output, *emitted[row, :at]][-len(stop) :] == stop:
                emitted[row, at], counts[row] = ends[0], at + 1
                break


@stands_for("update_inputs_v1.cu")
def update_inputs_v1(
    stopped: Flags, busy: Flags, lengths: Ints, prefill: Ints, cached: Ints, parked_cached: Ints,
    prompt_lengths: Longs, sampled: Longs, inputs: LongRows, tables: IntRows, upcoming: Longs,
    paused: Flags, block_size: int,
) -> None:  # fmt: skip
    batch = len(lengths)
    reached = cached[:batch] + lengths
    in_prompt = reached < prompt_lengths[:batch]
    sampled[:batch][in_prompt] = _NONE
    going = np.flatnonzero(~(stopped[:batch] | in_prompt))
    inputs[going, 0] = upcoming[going]
    has_block = tables[going, reached[going] // block_size] != _NONE
    waiting, running = going[~has_block], going[has_block]
    paused[waiting], parked_cached[waiting] = True, reached[waiting]
    clear(np.arange(batch), lengths, prefill, cached)
    stopped[:batch] = True
    stopped[running], lengths[running], cached[running] = False, 1, reached[running]
    busy[0] = len(running) > 0


@stands_for("speculate_decoding/unified_update_model_status.cu")
def unified_update_model_status(
    prefill: Ints, cached: Ints, busy: Flags, drafts: LongRows, emitted: LongRows, counts: Ints,
    stopped: Flags, lengths: Ints, paused: Flags, history: LongRows, prompt_lengths: Longs,
    done: Longs, ends: Longs, limits: Longs,
) -> None:  # fmt: skip
    one_thread_each(len(stopped))
    running, end_tokens = ~(stopped | paused), ends.tolist()
    idle = np.flatnonzero(~running[: len(lengths)])
    stopped[idle] = True
    clear(idle, prefill, cached, lengths, counts)
    for row in np.flatnonzero(running & (counts > 0)).tolist():
        tokens = emitted[row, : counts[row]].tolist()
        tokens, stopped[row] = until_end(tokens, end_tokens, limits[row] - done[row])
        emitted[row, : len(tokens)], counts[row], drafts[row, 0] = tokens, len(tokens), tokens[-1]
        start = prompt_lengths[row] + done[row]
        if start + len(tokens) < history.shape[1]:
            history[row, start : start + len(tokens)] = tokens
    done[running] += counts[running]
    cached[running] += np.where(prefill > 0, prefill, counts * (cached > 0))[running]
    prefill[running] = 0
    busy[0] = (running & ~stopped).any()


@stands_for("speculate_decoding/speculate_schedule_cache.cu")
def speculate_schedule_cache(
    drafts: LongRows, tables: IntRows, stopped: Flags, prompt_lengths: Longs, lengths: Ints,
    prefill: Ints, cached: Ints, parked_cached: Ints, parked_drafts: LongRows,
    parked_lengths: Ints, counts: Ints, emitted: LongRows, paused: Flags, busy: Flags,
    block_size: int, most_drafts: int,
) -> None:  # fmt: skip
    """A request pauses unless it has blocks for two whole steps. So does an unfinished prompt."""
    live = np.flatnonzero(~stopped[: len(lengths)])
    in_prompt = cached[live] < prompt_lengths[live]
    decoding = live[~in_prompt]
    needed = (cached[decoding] + 2 * (most_drafts + 1)) // block_size
    inside = needed < tables.shape[1]
    waiting = decoding[inside][tables[decoding[inside], needed[inside]] == _NONE]
    paused[waiting], emitted[waiting] = True, _NONE
    for parked, field in (
        (parked_cached, cached),
        (parked_lengths, lengths),
        (parked_drafts, drafts),
    ):
        parked[waiting] = field[waiting]
    leaving = np.concatenate([waiting, live[in_prompt]])
    stopped[leaving] = True
    clear(leaving, lengths, cached, counts)
    prefill[live[in_prompt]] = 0
    busy[0] = not stopped[: len(lengths)].all()


@stands_for("recover_decode_task.cu")
def recover_decode_task(
    stopped: Flags, lengths: Ints, prefill: Ints, cached: Ints, parked_cached: Ints,
    tables: IntRows, paused: Flags, drafts: LongRows | None, parked_drafts: LongRows | None,
    parked_lengths: Ints | None, block_size: int, most_drafts: int,
) -> None:  # fmt: skip
    """A paused request goes on once it has its block."""
    waiting = np.flatnonzero(paused[: len(lengths)])
    ahead = 0 if drafts is None else 2 * most_drafts + 1
    ready = waiting[tables[waiting, (parked_cached[waiting] + ahead) // block_size] != _NONE]
    clear(ready, paused, stopped, prefill)
    cached[ready], lengths[ready] = parked_cached[ready], 1
    if drafts is not None and parked_drafts is not None and parked_lengths is not None:
        for row in ready:
            lengths[row] = size = parked_lengths[row]
            drafts[row, :size] = parked_drafts[row, :size]
