"""Samples from a toy model through the engine's drafter and verifier, and tests every token.

Lossless speculation gives each token the target's distribution, also given that it stands at a
certain place in its round. So tokens are tested all together, by that place, and by the token
before them.
"""

from dataclasses import replace

import numpy as np

from mtpcheck._internal.results.bias_evidence import smallest_bias, strongest_evidence, threshold
from mtpcheck._internal.results.judgement import Coverage, Judgement
from mtpcheck._internal.results.model import Finding, Note
from mtpcheck._internal.results.outputs import NO_TOKEN
from mtpcheck._internal.results.pictures import Picture, Shares
from mtpcheck._internal.results.values import show
from mtpcheck._internal.scenarios.capabilities import SamplingCapabilities
from mtpcheck._internal.scenarios.params import Params, spelled
from mtpcheck._internal.scenarios.sampling import (
    FALSE_ALARM_RATE,
    MOST_SAMPLING_CASES,
    PROMPT,
    ROWS,
    VOCAB_SIZE,
    SamplingScenario,
)
from mtpcheck._internal.worker.engines.generation import SamplingDriver, ToyModel
from mtpcheck._internal.worker.engines.protocol import Array, UnsupportedError
from mtpcheck._internal.worker.laws.base import Law
from mtpcheck._internal.worker.laws.distribution import adjust, probabilities

_ALPHA = FALSE_ALARM_RATE / MOST_SAMPLING_CASES


class SamplingLaw(Law):
    def __init__(self, driver: SamplingDriver) -> None:
        self._driver = driver
        self.capabilities: SamplingCapabilities = driver.capabilities

    def coverage(self) -> Coverage:
        notes = [Note("false alarms", f"at most 1 in {round(1 / FALSE_ALARM_RATE):,} runs")]
        for name, why in self.capabilities.unsupported.items():
            notes.append(Note("out of reach", f"{name}: {why}"))
        return Coverage(required=["an accepted draft", "a rejected draft"], notes=notes)

    def judge(self, scenario: SamplingScenario) -> Judgement:
        if scenario.variant not in ("", *self.capabilities.variants):
            raise UnsupportedError(f"this engine, as it is set up, has no {scenario.variant}")
        self._driver.variant = scenario.variant
        model, kinds = _toy_model(scenario), len(scenario.params)
        rows = [
            replace(scenario.params[row % kinds], seed=scenario.model * ROWS + row)
            for row in range(ROWS)
        ]
        tokens = self._driver.sample(model, PROMPT, rows, scenario.drafts, scenario.rounds)
        lengths = (tokens != NO_TOKEN).sum(axis=2)
        judgement = Judgement()
        judgement.judged += ["an accepted draft"] * bool((lengths > 1).any())
        judgement.judged += ["a rejected draft"] * bool((lengths <= scenario.drafts).any())
        in_front = (tokens != NO_TOKEN) == (np.arange(tokens.shape[2]) < lengths[..., None])
        if not in_front.all() or not lengths.all() or tokens.max() >= VOCAB_SIZE:
            message = "A round's 'token_ids' are not one or more tokens followed by padding."
            judgement.findings.append(_finding("malformed-round", message))
            judgement.cut_short = True
            return judgement
        for kind, params in enumerate(scenario.params):
            self._test(model, params, tokens[kind::kinds], _ALPHA / kinds, scenario, judgement)
        return judgement

    def _test(
        self,
        model: ToyModel,
        params: Params,
        rounds: Array,
        alpha: float,
        scenario: SamplingScenario,
        judgement: Judgement,
    ) -> None:
        tokens, places, previous, counts = _draws(rounds)
        logits = adjust(model.target[previous], counts, PROMPT, params)
        probs, certain = probabilities(logits, params)
        tokens, places, previous, probs = (a[certain] for a in (tokens, places, previous, probs))
        if not len(tokens):
            return
        under = ", ".join(spelled(params)) or "greedy sampling"
        if lossy := self.capabilities.lossy:
            name = f"{lossy}, total variation from the target under {under}"
            judgement.lossy_by_design[name] = _distance(
                tokens, probs, previous * scenario.contextual
            )
            return
        if (never := np.flatnonzero(probs[np.arange(len(tokens)), tokens] == 0)).size:
            at = never[0]
            message = (
                f"Under {under}, 'token_ids' has token {tokens[at]} at place {places[at]} of a "
                f"round, where its probability is 0. That happened in {never.size} draws."
            )
            notes = (Note("expected", show(probs[at])),)
            alike = probs[:, tokens[at]] == 0
            picture = _shares(f"where token {tokens[at]} is ruled out", probs[alike], tokens[alike])
            judgement.findings.append(_finding("impossible-token", message, notes, picture))
            judgement.cut_short = True
            return
        groups = {"of all tokens": np.ones(len(tokens), dtype=bool)}
        groups |= {f"at place {n} of a round": places == n for n in range(rounds.shape[2])}
        groups |= {f"after token {token}": previous == token for token in range(VOCAB_SIZE)}
        evidence = strongest_evidence(probs, tokens, np.stack(list(groups.values()), axis=1))
        if evidence.log_ratio >= threshold(evidence.tests, alpha):
            message = (
                f"Under {under}, 'token_ids' does not have the target's distribution: "
                f"{list(groups)[evidence.group]}, too many are in {evidence.tokens}."
            )
            share = f"{evidence.observed:.3f} of {evidence.draws:,} draws"
            notes_ = (Note("expected", f"{evidence.expected:.3f}"), Note("got", share))
            among, chosen = list(groups.items())[evidence.group]
            picture = _shares(among, probs[chosen], tokens[chosen])
            judgement.findings.append(_finding("biased", message, notes_, picture))
        elif params.temperature and np.ptp(probs, axis=0).max() < 1e-12:
            bias = smallest_bias(len(tokens), evidence.tests, alpha)
            judgement.sensitivity[f"smallest bias seen 95% of the time, under {under}"] = bias


def _distance(tokens: Array, probs: Array, contexts: Array) -> float:
    """The total variation between what was drawn and what was due, within each context."""
    excess = np.zeros((VOCAB_SIZE, VOCAB_SIZE))
    np.add.at(excess, contexts, np.eye(VOCAB_SIZE)[tokens] - probs)
    return float(np.abs(excess).sum() / (2 * len(tokens)))


def _toy_model(scenario: SamplingScenario) -> ToyModel:
    """A drafter that is near enough to be accepted often, and far enough to be rejected."""
    random = np.random.default_rng(scenario.model)
    shape = (VOCAB_SIZE if scenario.contextual else 1, VOCAB_SIZE)
    # Evenly spread logits keep every token likely, and every cut-off in play.
    target = random.permuted(np.broadcast_to(np.linspace(-0.9, 1.1, VOCAB_SIZE), shape), axis=1)
    errors = random.permuted(np.broadcast_to(np.linspace(-1.2, 1.2, VOCAB_SIZE), shape), axis=1)
    whole = np.zeros((VOCAB_SIZE, VOCAB_SIZE))
    return ToyModel(
        (whole + target).astype(np.float32), (whole + target + errors).astype(np.float32)
    )


def _draws(rounds: Array) -> tuple[Array, Array, Array, Array]:
    """For each token: itself, its place in its round, the token before, and the counts so far."""
    flat = rounds.reshape(len(rounds), -1)
    real = flat != NO_TOKEN
    one_hot = (flat[..., None] == np.arange(VOCAB_SIZE)).astype(np.int32)
    counts = (one_hot.cumsum(axis=1) - one_hot)[real]
    tokens = flat[real]
    previous = np.where(counts.any(axis=1), np.roll(tokens, 1), PROMPT[-1])
    return tokens, np.nonzero(real)[1] % rounds.shape[2], previous, counts


def _shares(among: str, probs: Array, tokens: Array) -> Picture:
    shares = probs.mean(axis=0), np.bincount(tokens, minlength=VOCAB_SIZE) / len(tokens)
    expected, got = (tuple(side.astype(float).round(5).tolist()) for side in shares)
    return Picture(shares=Shares(among, len(tokens), expected, got))


def _finding(
    rule: str, message: str, notes: tuple[Note, ...] = (), picture: Picture | None = None
) -> Finding:
    return Finding(
        "sampling", rule, "error", message, subject="token_ids", notes=notes, picture=picture
    )
