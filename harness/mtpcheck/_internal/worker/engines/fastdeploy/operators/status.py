"""Stand-ins that update a request between steps: its history, its stop, its wait for a KV block.

FastDeploy ends every request with an end token. That token replaces the one after a stop sequence,
or the last one that max_tokens allows.
"""

from collections.abc import Iterator

import numpy as np

from mtpcheck._internal.worker.engines.fastdeploy.operators.ragged import check_block_limit, clear
from mtpcheck._internal.worker.engines.fastdeploy.operators.registry import (
    Flags,
    IntRows,
    Ints,
    LongRows,
    Longs,
    Unused,
    stand_in_for,
)
from mtpcheck._internal.worker.engines.fastdeploy.operators.verification import until_end
from mtpcheck._internal.worker.engines.protocol import Array

_NONE = -1


def _stop_sequences(
    sequences: Array, sizes: Array, row_mask: Array
) -> Iterator[tuple[int, list[int]]]:
    """Yield each stop sequence of the rows that `row_mask` selects, with its row."""
    for row, number in np.argwhere((sizes[: len(row_mask)] > 0) & row_mask[:, None]):
        yield row, sequences[row, number, : sizes[row, number]].tolist()


@stand_in_for("set_value_by_flags_and_idx.cu")
def set_value_by_flags_and_idx(
    history: LongRows, inputs: LongRows, lengths: Ints, prefill: Ints, cached: Ints,
    prompt_lengths: Longs, generated: Longs, stopped: Flags,
) -> None:  # fmt: skip
    """In a step without drafts, add the token that each row was fed to its history."""
    rows = np.flatnonzero(
        (~stopped & (generated > 0) & ((prefill != 0) | (cached != 0)))[: len(lengths)]
    )
    history[rows, (prompt_lengths + generated)[rows]] = inputs[
        rows, np.maximum(prefill[rows] - 1, 0)
    ]


@stand_in_for("stop_generation_multi_ends.cu")
def set_stop_value_multi_ends(
    sampled: Longs, stopped: Flags, lengths: Ints, ends: Longs, next_tokens: Longs,
    history: LongRows, prompt_lengths: Longs, generated: Longs, sequences: LongRows, sizes: IntRows,
    min_tokens: Longs, beams: bool,
) -> None:  # fmt: skip
    """In a step without drafts, stop the rows that reach an end token or a stop sequence."""
    batch = len(sampled)
    idle = stopped[:batch] & (lengths[:batch] == 0)
    may_stop = (generated >= min_tokens)[:batch]
    ending = stopped[:batch] & ~idle
    ending |= ~idle & may_stop & np.isin(sampled, ends) & (not beams)
    for row, stop in _stop_sequences(sequences, sizes, may_stop):
        output = history[row, prompt_lengths[row] :][: generated[row]].tolist()
        ending[row] |= output[-len(stop) :] == stop
    sampled[idle], sampled[ending] = _NONE, ends[0]
    next_tokens[:batch] = np.where(idle & ~ending, next_tokens[:batch], sampled)
    stopped[:batch] |= ending


@stand_in_for("speculate_decoding/speculate_set_stop_value_multi_seqs.cu")
def speculate_set_stop_value_multi_seqs(
    emitted: LongRows, counts: Ints, history: LongRows, prompt_lengths: Longs, generated: Longs,
    stopped: Flags, lengths: Unused, sequences: LongRows, sizes: IntRows, ends: Longs,
    min_tokens: Longs,
) -> None:  # fmt: skip
    """Cut each row's emitted tokens after a stop sequence, and end them with the end token.

    Like the kernel, this compares min_tokens with the length after the whole step, and not with the
    length at the stop.
    """
    for row, stop in _stop_sequences(
        sequences, sizes, (~stopped & (generated + counts >= min_tokens))[: len(emitted)]
    ):
        output = history[row, prompt_lengths[row] :][: generated[row]].tolist()
        for index in range(max(counts[row], 1)):
            if [*output, *emitted[row, :index]][-len(stop) :] == stop:
                emitted[row, index], counts[row] = ends[0], index + 1
                break


@stand_in_for("update_inputs_v1.cu")
def update_inputs_v1(
    stopped: Flags, any_running: Flags, lengths: Ints, prefill: Ints, cached: Ints,
    parked_cached: Ints, prompt_lengths: Longs, sampled: Longs, inputs: LongRows, tables: IntRows,
    next_tokens: Longs, paused: Flags, block_size: int,
) -> None:  # fmt: skip
    """After a step without drafts, set each row's next input. Pause a row that lacks a KV block."""
    batch = len(lengths)
    reached = cached[:batch] + lengths
    in_prompt = reached < prompt_lengths[:batch]
    sampled[:batch][in_prompt] = _NONE
    decoding_rows = np.flatnonzero(~(stopped[:batch] | in_prompt))
    inputs[decoding_rows, 0] = next_tokens[decoding_rows]
    has_block = tables[decoding_rows, reached[decoding_rows] // block_size] != _NONE
    waiting, running = decoding_rows[~has_block], decoding_rows[has_block]
    paused[waiting], parked_cached[waiting] = True, reached[waiting]
    clear(np.arange(batch), lengths, prefill, cached)
    stopped[:batch] = True
    stopped[running], lengths[running], cached[running] = False, 1, reached[running]
    any_running[0] = len(running) > 0


@stand_in_for("speculate_decoding/unified_update_model_status.cu")
def unified_update_model_status(
    prefill: Ints, cached: Ints, any_running: Flags, drafts: LongRows, emitted: LongRows,
    counts: Ints, stopped: Flags, lengths: Ints, paused: Flags, history: LongRows,
    prompt_lengths: Longs, generated: Longs, ends: Longs, max_tokens: Longs,
) -> None:  # fmt: skip
    """After verification, add the emitted tokens to each row's history, and update its lengths.

    A row stops at an end token or at max_tokens.
    """
    check_block_limit(len(stopped))
    running, end_tokens = ~(stopped | paused), ends.tolist()
    idle = np.flatnonzero(~running[: len(lengths)])
    stopped[idle] = True
    clear(idle, prefill, cached, lengths, counts)
    for row in np.flatnonzero(running & (counts > 0)).tolist():
        tokens = emitted[row, : counts[row]].tolist()
        tokens, stopped[row] = until_end(tokens, end_tokens, max_tokens[row] - generated[row])
        emitted[row, : len(tokens)], counts[row], drafts[row, 0] = tokens, len(tokens), tokens[-1]
        start = prompt_lengths[row] + generated[row]
        if start + len(tokens) < history.shape[1]:
            history[row, start : start + len(tokens)] = tokens
    generated[running] += counts[running]
    decoded = np.where(cached > 0, counts, 0)
    cached[running] += np.where(prefill > 0, prefill, decoded)[running]
    prefill[running] = 0
    any_running[0] = (running & ~stopped).any()


@stand_in_for("speculate_decoding/speculate_schedule_cache.cu")
def speculate_schedule_cache(
    drafts: LongRows, tables: IntRows, stopped: Flags, prompt_lengths: Longs, lengths: Ints,
    prefill: Ints, cached: Ints, parked_cached: Ints, parked_drafts: LongRows,
    parked_lengths: Ints, counts: Ints, emitted: LongRows, paused: Flags, any_running: Flags,
    block_size: int, most_drafts: int,
) -> None:  # fmt: skip
    """Pause each decoding row that lacks KV blocks for two whole steps, and save its state.

    A row whose prompt is unfinished is stopped too, until the scheduler sends its next chunk.
    """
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
    any_running[0] = not stopped[: len(lengths)].all()


@stand_in_for("recover_decode_task.cu")
def recover_decode_task(
    stopped: Flags, lengths: Ints, prefill: Ints, cached: Ints, parked_cached: Ints,
    tables: IntRows, paused: Flags, drafts: LongRows | None, parked_drafts: LongRows | None,
    parked_lengths: Ints | None, block_size: int, most_drafts: int,
) -> None:  # fmt: skip
    """Resume each paused row that has been given the KV block it was waiting for."""
    waiting = np.flatnonzero(paused[: len(lengths)])
    ahead = 0 if drafts is None else 2 * most_drafts + 1
    ready = waiting[tables[waiting, (parked_cached[waiting] + ahead) // block_size] != _NONE]
    clear(ready, paused, stopped, prefill)
    cached[ready], lengths[ready] = parked_cached[ready], 1
    if drafts is not None and parked_drafts is not None and parked_lengths is not None:
        for row in ready:
            lengths[row] = size = parked_lengths[row]
            drafts[row, :size] = parked_drafts[row, :size]
