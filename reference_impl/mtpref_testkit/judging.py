"""Holds what an engine did on a schedule against the oracle."""

import random
from collections import Counter
from dataclasses import dataclass, field

import torch

from mtpref import SamplingParams
from mtpref_testkit.driving import drive
from mtpref_testkit.schedules import make_schedule

TOLERANCE = 1e-5


@dataclass
class Tally:
    """What was really exercised, so that a pass can be shown to be earned."""

    counts: Counter = field(default_factory=Counter)
    worst_logprob_error: float = 0.0


@torch.inference_mode()
def check_schedule(seed, subjects, tally, *, sizes=None, **overrides):
    subject = subjects[seed % len(subjects)]
    schedule = make_schedule(seed, subject, **(sizes or {}))
    settings = schedule.settings | overrides
    outputs, steps = drive(subject.engine(**settings), schedule)
    oracle = subject.oracle(settings["num_mtp_layers"], settings["mask_first_embedding"])
    for arrival in schedule.arrivals:
        output = outputs[arrival.request_id]
        history = [r for step in steps for r in step.requests if r.request_id == arrival.request_id]
        assert [token for r in history for token in r.new_token_ids] == output.token_ids
        _check_end(oracle, arrival, output, settings["max_model_len"])
        if output.token_ids:
            _check_tokens(oracle, arrival, output, tally)
        if arrival.params.temperature > 0:
            _check_alone(subject, settings, arrival, output, tally)
        else:
            _check_drafts(oracle, arrival, output, history, random.Random(seed), tally)
        _count_request(output, history, tally.counts)
    _count_steps(steps, tally.counts)


def _check_end(oracle, arrival, output, max_model_len):
    tokens, params = output.token_ids, arrival.params
    assert not any(oracle.is_stop(tokens[:n], params) for n in range(len(tokens)))
    room = min(params.max_tokens, max_model_len - len(arrival.prompt))
    assert len(tokens) <= room
    if oracle.is_stop(tokens, params):
        assert output.finish_reason == "stop"
    elif len(tokens) == room:
        assert output.finish_reason == "length"
    else:
        assert output.finish_reason == "abort"
        assert arrival.abort_step is not None


def _check_tokens(oracle, arrival, output, tally):
    """Attention is causal, so one pass over the whole sequence judges every token in turn."""
    prompt, params, tokens = arrival.prompt, arrival.params, output.token_ids
    logits = oracle.logits(prompt + tokens)[len(prompt) - 1 : -1]
    for index, token in enumerate(tokens):
        probs = oracle.distribution(logits[index], prompt, tokens[:index], params)
        assert probs[token] > 0, f"token {index} of {arrival.request_id} cannot be {token}"
    tally.counts["sampled tokens" if params.temperature else "greedy tokens"] += len(tokens)

    if params.logprobs is None:
        assert not output.logprobs
    else:
        assert [entry.token_id for entry in output.logprobs] == tokens
        _check_logprobs(output.logprobs, logits, params.logprobs, tally)
    if params.draft_logprobs is None:
        assert not output.draft_logprobs
    else:
        logits = oracle.draft_logits(prompt + tokens)[len(prompt) - 1 :]
        assert all(entry.rank == 1 for entry in output.draft_logprobs)
        _check_logprobs(output.draft_logprobs, logits, params.draft_logprobs, tally)
        tally.counts["draft logprobs"] += len(tokens)


def _check_logprobs(entries, logits, top, tally):
    for entry, exact in zip(entries, logits.log_softmax(-1), strict=True):
        own, best = exact[entry.token_id], exact.topk(top).values.tolist()
        errors = [entry.logprob - own.item()]
        errors += [value - exact[token].item() for token, value in entry.top.items()]
        errors += [value - true for value, true in zip(entry.top.values(), best, strict=True)]
        worst = max(map(abs, errors))
        assert worst < TOLERANCE
        # Tokens closer than the tolerance may rank either way.
        assert (exact > own + TOLERANCE).sum() < entry.rank <= (exact > own - TOLERANCE).sum()
        tally.worst_logprob_error = max(tally.worst_logprob_error, worst)
        tally.counts["logprobs"] += 1


def _check_drafts(oracle, arrival, output, history, rng, tally):
    """Check the drafts of two steps, which a stale drafter cache would change."""
    proposals, known, pending = [], 0, []
    for step in history:
        assert step.draft_token_ids == (pending if step.is_decode else [])
        known += len(step.new_token_ids)
        if pending := step.next_draft_token_ids:
            proposals.append((output.token_ids[:known], pending))
    script = dict(enumerate(arrival.draft_script))
    for before, drafts in rng.sample(proposals, min(len(proposals), 2)):
        logits = oracle.draft_logits(arrival.prompt + before, drafts[:-1])[-len(drafts) :]
        for index, draft in enumerate(drafts):
            expected = script.get(len(before) + index, -1)
            if expected == -1:
                so_far = before + drafts[:index]
                expected = oracle.adjust(
                    logits[index], arrival.prompt, so_far, arrival.params
                ).argmax()
            assert draft == expected, f"draft {index} after {len(before)} of {arrival.request_id}"
            tally.counts["drafts"] += 1


def _check_alone(subject, settings, arrival, output, tally):
    """A seeded request samples the same alone, on an engine with everything else off."""
    kept = ("num_speculative_tokens", "num_mtp_layers", "mask_first_embedding", "max_model_len")
    llm = subject.engine(**{key: settings[key] for key in kept}, max_num_seqs=1, num_blocks=8)
    alone = llm.add_request(
        "alone", arrival.prompt, arrival.params, draft_script=arrival.draft_script
    )
    while llm.has_unfinished_requests():
        llm.step()
    assert output.token_ids == alone.token_ids[: len(output.token_ids)]
    tally.counts["seeded requests"] += 1


def _count_request(output, history, counts):
    counts["requests"] += 1
    counts["preemptions"] += output.num_preemptions
    counts["prefix hits"] += output.num_cached_tokens > 0
    counts["aborts"] += output.finish_reason == "abort"
    counts["accepted drafts"] += output.num_accepted
    counts["rejected drafts"] += output.num_drafted - output.num_accepted
    counts["prefill chunks"] += sum(not r.is_decode and not r.new_token_ids for r in history)
    if history and len(history[-1].new_token_ids) <= history[-1].num_accepted:
        counts[f"{output.finish_reason} inside an accepted run"] += 1


def _count_steps(steps, counts):
    for step in steps:
        counts["steps"] += bool(step.metadata)
        counts["padded steps"] += bool(step.metadata and step.metadata.num_padded_rows)
        counts["mixed steps"] += len({request.is_decode for request in step.requests}) == 2


def worst_logprob_error(llm, oracle, max_tokens=16):
    """How far an engine's logprobs of its own greedy tokens are from the oracle's."""
    prompts = [[5, 17, 3], list(range(20, 41))]
    params = SamplingParams(temperature=0, max_tokens=max_tokens, ignore_eos=True, logprobs=0)
    errors = []
    for prompt, output in zip(prompts, llm.generate(prompts, params), strict=True):
        exact = oracle.logits(prompt + output.token_ids)[len(prompt) - 1 : -1].log_softmax(-1)
        errors += [
            row[e.token_id] - e.logprob for row, e in zip(exact, output.logprobs, strict=True)
        ]
    return torch.stack(errors).abs().max().item()
