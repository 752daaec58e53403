"""Stand-ins that fill the drafter's batch from the target's, and advance it draft by draft."""

import numpy as np

from mtpcheck._internal.worker.engines.fastdeploy.operators.ragged import (
    check_block_limit,
    clear,
    offsets,
    padded,
    spread,
)
from mtpcheck._internal.worker.engines.fastdeploy.operators.registry import (
    Flags,
    Ints,
    LongRows,
    Longs,
    Unused,
    Values,
    stand_in_for,
)
from mtpcheck._internal.worker.engines.protocol import Array

_FOLDER = "speculate_decoding/draft_model"
_NONE = -1


@stand_in_for(f"{_FOLDER}/draft_model_preprocess.cu")
def draft_model_preprocess(
    fed: LongRows, inputs: LongRows, stopped: Flags, lengths: Ints, prefill: Ints, cached: Ints,
    generated: Longs, any_running: Flags, history: LongRows, emitted: LongRows, counts: Ints,
    target_prefill: Unused, target_cached: Ints, target_generated: Longs, target_stopped: Flags,
    max_tokens: Longs, drafts: LongRows, steps: int, only_prefills: bool,
) -> None:  # fmt: skip
    """Set the drafter's inputs to the tokens that the target has just emitted.

    A row is not drafted for if it has stopped, or if its drafts would reach max_tokens.
    """
    batch = check_block_limit(len(lengths))
    drafts[:batch, 1:] = _NONE
    near_end = (target_generated + steps >= max_tokens) & (not only_prefills)
    stopped[:batch] = idle = (target_stopped | near_end)[:batch]
    any_running[0] = not idle.all()
    clear(np.flatnonzero(idle), lengths, prefill, cached, generated)

    rows = np.flatnonzero(prefill[:batch] > 0)
    inputs[rows, prefill[rows] - 1] = history[rows, 0] = emitted[rows, 0]
    lengths[rows], generated[rows] = prefill[rows], target_generated[rows] - 1

    rows = np.flatnonzero(~idle & (prefill[:batch] <= 0))
    lengths[rows] = counts[rows]
    cached[rows], generated[rows] = (
        (target_cached - counts)[rows],
        (target_generated - counts)[rows],
    )
    which, places = spread(counts[rows])
    rows = rows[which]
    fed[rows, places] = history[rows, generated[rows] + places] = emitted[rows, places]


@stand_in_for(f"{_FOLDER}/eagle_get_hidden_states.cu")
def eagle_get_hidden_states(
    hidden: Values, lengths: Ints, prefill: Ints, cached: Unused, stopped: Unused, counts: Ints,
    target_lengths: Ints, target_prefill: Unused, steps: Unused,
) -> tuple[Array, Array]:  # fmt: skip
    """Gather the target's hidden states for the tokens that the drafter is fed, and count them.

    The kernel leaves the rest of the buffer unwritten. Here the rest is NaN.
    """
    batch = len(lengths)
    prefill, verified = prefill[:batch], padded(target_lengths[:batch], batch, 0)
    given = np.where(prefill > 0, prefill, verified)
    kept = np.where(prefill > 0, prefill, np.where(lengths != 0, counts[:batch], 0))
    rows, places = spread(kept)
    states = hidden[offsets(given)[rows] + places]
    return padded(states, len(hidden), np.nan), offsets(kept)[-1:]


@stand_in_for(f"{_FOLDER}/eagle_gather_hidden_states.cu")
def eagle_gather_hidden_states(
    hidden: Values, starts: Unused, lengths: Ints, cached: Unused, prefill: Unused, owners: Unused,
    scored_starts: Unused, scored: Unused,
) -> tuple[Array, Array]:  # fmt: skip
    """Gather the last hidden state of each row that ran, with no gaps, and count those rows."""
    last = offsets(lengths)[1:][lengths > 0] - 1
    return padded(hidden[last], len(lengths), 0), np.array([len(last)], np.int32)


@stand_in_for(f"{_FOLDER}/draft_model_update.cu")
def draft_model_update(
    sampled: Longs, fed: LongRows, history: LongRows, lengths: Ints, prefill: Ints, cached: Ints,
    generated: Longs, scored_starts: Unused, stopped: Flags, any_running: Flags, max_tokens: Longs,
    ends: Unused, drafts: LongRows, max_len: Unused, step: int,
) -> None:  # fmt: skip
    """Record the new draft of each row that ran, and make it the drafter's next input."""
    ran = np.flatnonzero(lengths > 0)
    live = ~stopped[ran]
    first = live & (prefill[ran] > 0)
    later = live & ~first & (cached[ran] > 0)
    spent = generated[ran] + 1 >= max_tokens[ran]
    moving, offered = first | (later & ~spent), (first | later) & ~spent

    rows, starting = ran[moving], first[moving]
    cached[rows] += np.where(starting, prefill[rows], lengths[rows])
    generated[rows] += np.where(starting, 1, lengths[rows])
    fed[rows, 0] = history[rows, np.where(starting, 1, generated[rows])] = sampled[
        np.flatnonzero(moving)
    ]
    drafts[ran[offered], step + 1] = sampled[np.flatnonzero(offered)]
    drafts[ran[~live | (later & spent)], step + 1] = fed[ran[~live], 0] = _NONE
    lengths[ran], prefill[ran] = live, 0
    any_running[0] = (~live).sum() < len(lengths)


@stand_in_for(f"{_FOLDER}/draft_model_postprocess.cu")
def draft_model_postprocess(drafts: LongRows, lengths: Ints, prefill: Ints, stopped: Flags) -> None:
    """Set the length of each decoding row's next step: its last token, and its drafts."""
    batch = len(lengths)
    decoding = prefill[:batch] == 0
    lengths[decoding] = (drafts[:batch] != _NONE).sum(axis=1)[decoding]
    lengths[stopped[:batch]] = 0
