"""Runs a schedule on an engine, with the pages checked and all unowned memory poisoned."""

from collections import Counter

import torch

from mtpref.models._config import NULL_BLOCK


def drive(llm, schedule):
    """Return each request's output, and every step."""
    outputs, steps = {}, []
    last_arrival = max(arrival.step for arrival in schedule.arrivals)
    while len(steps) <= last_arrival or llm.has_unfinished_requests():
        assert len(steps) < 2000, "the engine makes no progress"
        for a in schedule.arrivals:
            if a.step == len(steps):
                outputs[a.request_id] = llm.add_request(
                    a.request_id, a.prompt, a.params, draft_script=a.draft_script
                )
            if a.abort_step == len(steps):
                llm.abort(a.request_id)
        poison(llm)
        steps.append(llm.step())
        check_pages(llm)
    assert not any(pool.ref_counts for pool in llm._scheduler.blocks.pools), "pages leaked"
    return outputs, steps


def check_pages(llm):
    """Each block is free or held, and held exactly as often as requests list it."""
    scheduler = llm._scheduler
    assert not any(request.block_ids for request in scheduler.waiting)
    for index, pool in enumerate(scheduler.blocks.pools):
        held = Counter(block for r in scheduler.running for block in r.block_ids[index])
        del held[NULL_BLOCK]
        assert held == pool.ref_counts
        assert not held.keys() & pool.free.keys()
        assert len(held) + len(pool.free) == llm._config.num_blocks
        assert {block: key for key, block in pool.block_of.items()} == pool.hash_of


def poison(llm):
    """Spoil what no step may read: empty rows, the null block, free blocks, rejected slots."""
    batch = llm._runner.batch
    for field in vars(batch).values():
        if isinstance(field, torch.Tensor):
            field[batch.num_reqs :] = torch.nan if field.is_floating_point() else 2**40

    cache, model = llm._runner.cache, llm._model_config
    layers = (model.layers + model.mtp_layers)[: len(cache.keys)]
    dead = {group: _dead_slots(llm, index) for index, group in enumerate(model.groups)}
    for layer, keys, values in zip(layers, cache.keys, cache.values, strict=True):
        keys[dead[layer.group]] = values[dead[layer.group]] = torch.nan
    for hidden in cache.mtp_hidden:
        hidden[dead[model.mtp_layers[0].group]] = torch.nan


def _dead_slots(llm, index):
    size, pool = llm._config.block_size, llm._scheduler.blocks.pools[index]
    group = llm._model_config.groups[index]
    blocks = [NULL_BLOCK, *(block for block in pool.free if block not in pool.hash_of)]
    slots = [block * size + offset for block in blocks for offset in range(size)]
    slots += range(size + group.num_sinks, group.first_free_block(size) * size)
    batch = llm._runner.batch
    for request in llm._scheduler.running:
        valid = int(batch.num_computed[batch.request_ids.index(request.request_id)])
        table = request.block_ids[index]
        slots += [table[at // size] * size + at % size for at in range(valid, len(table) * size)]
    return torch.tensor(slots, device=llm._config.device)
