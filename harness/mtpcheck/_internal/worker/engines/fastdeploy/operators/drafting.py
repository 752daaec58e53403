"""The drafter's own batch: set from the target's, and advanced by one draft at a time."""

import numpy as np

from mtpcheck._internal.worker.engines.fastdeploy.operators.ragged import (
    clear,
    edges,
    filled,
    one_thread_each,
    spread,
)
from mtpcheck._internal.worker.engines.fastdeploy.operators.registry import (
    Flags,
    Ints,
    LongRows,
    Longs,
    Unused,
    Values,
    stands_for,
)
from mtpcheck._internal.worker.engines.protocol import Array

_FOLDER = "speculate_decoding/draft_model"
_NONE = -1


@stands_for(f"{_FOLDER}/draft_model_preprocess.cu")
def draft_model_preprocess(
    fed: LongRows, inputs: LongRows, stopped: Flags, lengths: Ints, prefill: Ints, cached: Ints,
    done: Longs, busy: Flags, history: LongRows, emitted: LongRows, counts: Ints,
    target_prefill: Unused, target_cached: Ints, target_done: Longs, target_stopped: Flags,
    limits: Longs, drafts: LongRows, steps: int, only_prefills: bool,
) -> None:  # fmt: skip
    """The drafter is fed what the target emitted. It sits out if drafts would reach the limit."""
    batch = one_thread_each(len(lengths))
    drafts[:batch, 1:] = _NONE
    near_end = (target_done + steps >= limits) & (not only_prefills)
    stopped[:batch] = idle = (target_stopped | near_end)[:batch]
    busy[0] = not idle.all()
    clear(np.flatnonzero(idle), lengths, prefill, cached, done)

    rows = np.flatnonzero(prefill[:batch] > 0)
    inputs[rows, prefill[rows] - 1] = history[rows, 0] = emitted[rows, 0]
    lengths[rows], done[rows] = prefill[rows], target_done[rows] - 1

    rows = np.flatnonzero(~idle & (prefill[:batch] <= 0))
    lengths[rows] = counts[rows]
    cached[rows], done[rows] = (target_cached - counts)[rows], (target_done - counts)[rows]
    which, places = spread(counts[rows])
    rows = rows[which]
    fed[rows, places] = history[rows, done[rows] + places] = emitted[rows, places]


@stands_for(f"{_FOLDER}/eagle_get_hidden_states.cu")
def eagle_get_hidden_states(
    hidden: Values, lengths: Ints, prefill: Ints, cached: Unused, stopped: Unused, counts: Ints,
    target_lengths: Ints, target_prefill: Unused, steps: Unused,
) -> tuple[Array, Array]:  # fmt: skip
    """The target's states for the tokens that the drafter is fed. The rest is left unwritten."""
    batch = len(lengths)
    prefill, verified = prefill[:batch], filled(target_lengths[:batch], batch, 0)
    given = np.where(prefill > 0, prefill, verified)
    kept = np.where(prefill > 0, prefill, counts[:batch] * (lengths != 0))
    rows, places = spread(kept)
    states = hidden[edges(given)[rows] + places]
    return filled(states, len(hidden), np.nan), edges(kept)[-1:]


@stands_for(f"{_FOLDER}/eagle_gather_hidden_states.cu")
def eagle_gather_hidden_states(
    hidden: Values, starts: Unused, lengths: Ints, cached: Unused, prefill: Unused, owners: Unused,
    scored_starts: Unused, scored: Unused,
) -> tuple[Array, Array]:  # fmt: skip
    """The last state of each row that ran, with no gaps between them."""
    last = edges(lengths)[1:][lengths > 0] - 1
    return filled(hidden[last], len(lengths), 0), np.array([len(last)], np.int32)


@stands_for(f"{_FOLDER}/draft_model_update.cu")
def draft_model_update(
    sampled: Longs, fed: LongRows, history: LongRows, lengths: Ints, prefill: Ints, cached: Ints,
    done: Longs, scored_starts: Unused, stopped: Flags, busy: Flags, limits: Longs, ends: Unused,
    drafts: LongRows, max_len: Unused, step: int,
) -> None:  # fmt: skip
    """Each row that ran takes its draft, which is also what it is fed next."""
    ran = np.flatnonzero(lengths > 0)
    live = ~stopped[ran]
    first = live & (prefill[ran] > 0)
    later = live & ~first & (cached[ran] > 0)
    spent = done[ran] + 1 >= limits[ran]
    moving, offered = first | (later & ~spent), (first | later) & ~spent

    rows, starting = ran[moving], first[moving]
    cached[rows] += np.where(starting, prefill[rows], lengths[rows])
    done[rows] += np.where(starting, 1, lengths[rows])
    fed[rows, 0] = history[rows, np.where(starting, 1, done[rows])] = sampled[
        np.flatnonzero(moving)
    ]
    drafts[ran[offered], step + 1] = sampled[np.flatnonzero(offered)]
    drafts[ran[~live | (later & spent)], step + 1] = fed[ran[~live], 0] = _NONE
    lengths[ran], prefill[ran] = live, 0
    busy[0] = (~live).sum() < len(lengths)


@stands_for(f"{_FOLDER}/draft_model_postprocess.cu")
def draft_model_postprocess(drafts: LongRows, lengths: Ints, prefill: Ints, stopped: Flags) -> None:
    """The target's next step is its last token and the drafts."""
    batch = len(lengths)
    decoding = prefill[:batch] == 0
    lengths[decoding] = (drafts[:batch] != _NONE).sum(axis=1)[decoding]
    lengths[stopped[:batch]] = 0
