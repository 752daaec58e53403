"""The raw logits of the engine itself, paged cache and all, at every position of a prompt."""

import random

from mtpref import SamplingParams

TOKENS = random.Random(0).choices(range(3, 256), k=40)


def engine_logits(subject, **settings):
    """The target's logits after each token but the last, and the MTP head's, one token on."""
    llm = subject.engine(num_speculative_tokens=1, max_prefill_tokens=len(TOKENS) - 1, **settings)
    target, head = llm._runner.model, llm._runner.drafter.model
    found = []
    target.register_forward_hook(lambda _, __, out: found.append(target.compute_logits(out)))
    head.register_forward_hook(lambda _, __, out: found.append(head.compute_logits(out[0], 0)))
    llm.add_request("prompt", TOKENS, SamplingParams(temperature=0))
    llm.step()
    return found
