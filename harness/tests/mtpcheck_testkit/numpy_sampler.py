"""A speculative sampler in NumPy for the `sampling` law, with one known mistake or none.

Of the sampling parameters it knows only the temperature. Like vLLM, it samples by adding Gumbel
noise, and its first round is a prefill with no drafts.
"""

import numpy as np

from mtpcheck._internal.results.outputs import NO_TOKEN
from mtpcheck._internal.worker.engines.toy_sampling import SamplingDriver

MISTAKES = (
    "the first draft and its resampling share their noise",
    "a rejected draft is resampled from the target",
    "acceptance ignores the drafter's probability",
    "the drafter's probability lacks the temperature",
    "one draft in 200 is accepted unchecked",
    "the token after the last draft reuses that draft's noise",
)


class NumpySampler(SamplingDriver):
    def __init__(self, mistake=None):
        self._has = [mistake == known for known in MISTAKES]

    @np.errstate(all="ignore")
    def sample(self, model, prompts, rows, drafts, rounds):
        shares_noise, no_residual, ignores_q, no_temperature, unchecked, reuses_noise = self._has
        random, count = np.random.default_rng(rows[0].seed), len(rows)
        temperatures = np.array([[row.temperature or 1e-6] for row in rows])
        last, every = np.array([prompt[-1] for prompt in prompts]), np.arange(count)
        output = np.full((count, rounds, drafts + 1), NO_TOKEN)
        for number in range(rounds):
            going, draft_noise = np.ones(count, bool), None
            for place in range(drafts + 1):
                p = self.softmax(model.target[last] / temperatures)
                noise = random.gumbel(size=p.shape)
                if number == 0 or place == drafts:
                    tokens = self.draw(p, draft_noise if reuses_noise and number else noise)
                    accepted = False
                else:
                    q = self.softmax(model.drafter[last] / temperatures)
                    draft = self.draw(q, draft_noise := random.gumbel(size=p.shape))
                    draft = model.checked_inputs("target", draft, len(model.target))
                    if no_temperature:
                        q = self.softmax(model.drafter[last])
                    bar = random.random(count) * (1 if ignores_q else q[every, draft])
                    accepted = p[every, draft] > bar
                    if unchecked:
                        accepted |= random.random(count) < 1 / 200
                    residual = p if no_residual else self.residual(p, q)
                    noise = draft_noise if shares_noise and place == 0 else noise
                    tokens = np.where(accepted, draft, self.draw(residual, noise))
                output[going, number, place] = tokens[going]
                last = model.checked_inputs("drafter", np.where(going, tokens, last), p.shape[1])
                going &= accepted
        return output

    def softmax(self, logits):
        weights = np.exp(logits - logits.max(axis=1, keepdims=True))
        return weights / weights.sum(axis=1, keepdims=True)

    def residual(self, p, q):
        left = np.maximum(p - q, 0)
        return np.where(left.sum(axis=1, keepdims=True) > 0, left, p)

    def draw(self, weights, noise):
        return (np.log(weights) + noise).argmax(axis=1)
