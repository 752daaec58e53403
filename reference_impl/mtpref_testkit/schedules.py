"""Seeded schedules that mix every feature of the engine."""

import random
from dataclasses import dataclass, replace

from mtpref import SamplingParams
from mtpref._config import EngineConfig

EVERY_FEATURE = SamplingParams(
    temperature=0.8,
    top_k=20,
    top_p=0.9,
    repetition_penalty=1.2,
    logit_bias={5: 1.0},
    min_tokens=3,
    seed=1,
    logprobs=2,
    draft_logprobs=2,
    max_tokens=40,
    ignore_eos=True,
)


@dataclass
class Arrival:
    request_id: str
    step: int
    prompt: list[int]
    params: SamplingParams
    draft_script: list[int]
    abort_step: int | None


@dataclass
class Schedule:
    settings: dict
    arrivals: list[Arrival]


def make_schedule(seed, subject, max_requests=7, max_tokens=20):
    rng = random.Random(seed)
    settings = {
        "num_speculative_tokens": rng.choice([0, 1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8]),
        "num_mtp_layers": rng.randint(1, len(subject.config.mtp_layers)),
        "mask_first_embedding": rng.random() < 0.7,
        "block_size": rng.choice([1, 2, 3, 4, 8, 16]),
        "max_num_seqs": rng.choice([1, 2, 3, 4, 6, 8, 8]),
        "max_model_len": rng.choice([36, 64]),
        "max_prefill_tokens": rng.choice([2, 5, 9, 17, 64, 64, 64]),
        "enable_prefix_caching": rng.random() < 0.7,
        "reorder": rng.random() < 0.7,
        "async_scheduling": rng.random() < 0.5,
        "graphs": rng.random() < 0.5,
    }
    vocab = range(subject.config.vocab_size)
    prompts = _prompts(rng, vocab, rng.randint(2, max_requests))
    params = [_sampling(rng, vocab, settings, max_tokens) for _ in prompts]
    # Stops, biases and scripts matter only if they name tokens that are going to come up.
    previews = subject.engine(num_speculative_tokens=0, max_model_len=64, num_blocks=32).generate(
        prompts, [replace(p, max_tokens=8, ignore_eos=True, draft_logprobs=None) for p in params]
    )
    arrivals = [_arrival(rng, subject.config, *pair) for pair in zip(previews, params, strict=True)]
    # From a pool that the longest request fills alone, to one that all fit.
    config = EngineConfig(**settings)
    longest = max(len(a.prompt) + a.params.max_tokens for a in arrivals)
    least = config.blocks_for(config.slots_for(min(longest, config.max_model_len)))
    settings["num_blocks"] = int(least * rng.choice([1, 1.3, 2, 3, 8, 8]))
    return Schedule(settings, arrivals)


def _prompts(rng, vocab, count):
    """Half of them start as an earlier one does."""
    prompts = []
    for _ in range(count):
        prompt = rng.choices(vocab, k=rng.randint(1, 24))
        if prompts and rng.random() < 0.5:
            prompt = rng.choice(prompts)[: rng.randint(1, 30)] + prompt[: rng.randint(0, 4)]
        prompts.append(prompt[:30])
    return prompts


def _arrival(rng, config, preview, params):
    vocab, likely = range(config.vocab_size), preview.token_ids
    at = rng.randrange(len(likely))
    extras = {
        "stop_token_ids": [likely[at]],
        "stop_sequences": [likely[max(at - 2, 0) : at + 1], rng.choices(vocab, k=2)],
        "logit_bias": {rng.choice(likely): -2.5, config.eos_token_ids[0]: 4.0},
        "min_tokens": rng.randint(0, params.max_tokens),
    }
    params = replace(params, **{key: value for key, value in extras.items() if rng.random() < 0.22})
    script = []
    if rng.random() < 0.25:
        script = [rng.choice([token, token, token, -1, rng.choice(vocab)]) for token in likely]
        del script[min(params.max_tokens, 6) :]  # The engine ignores a script past the end.
    step = rng.choice([0, rng.randint(0, 6)])
    abort_step = step + rng.randint(0, 8) if rng.random() < 0.12 else None
    return Arrival(preview.request_id, step, preview.prompt_token_ids, params, script, abort_step)


def _sampling(rng, vocab, settings, max_tokens):
    optional = {
        "repetition_penalty": rng.uniform(0.6, 1.8),
        "presence_penalty": rng.uniform(-2, 2),
        "frequency_penalty": rng.uniform(-2, 2),
        "top_k": rng.choice([1, 3, 20, len(vocab) + 5]),
        "top_p": rng.uniform(0.2, 1),
        "min_p": rng.uniform(0, 0.5),
    }
    speculates = settings["num_speculative_tokens"] > 0
    return SamplingParams(
        temperature=rng.choice([0, 0, 0, 0, 0.6, 1.3]),
        seed=rng.getrandbits(64),
        max_tokens=rng.randint(1, max_tokens),
        ignore_eos=rng.random() < 0.3,
        logprobs=rng.choice([None, 0, 2, 5]),
        draft_logprobs=rng.choice([None, None, 0, 3]) if speculates else None,
        **{key: value for key, value in optional.items() if rng.random() < 0.2},
    )
