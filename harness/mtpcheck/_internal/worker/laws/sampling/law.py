"""Samples from a toy model through the engine's drafter and verifier, and tests every token.

Lossless speculation gives each token the target's distribution, even when conditioned on the
token's position in its round of drafting and verification. The tokens are therefore tested all
together, grouped by that position, and grouped by the previous token.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mtpcheck._internal.results.bias_evidence import smallest_bias, strongest_evidence, threshold
from mtpcheck._internal.results.judgement import Count, Coverage, Judgement
from mtpcheck._internal.results.model import Finding, Note
from mtpcheck._internal.results.outputs import NO_TOKEN
from mtpcheck._internal.results.pictures import Picture, Shares
from mtpcheck._internal.results.values import show
from mtpcheck._internal.scenarios.params import Params, describe_fields
from mtpcheck._internal.scenarios.sampling import (
    FALSE_ALARM_RATE,
    MOST_SAMPLING_CASES,
    PROMPT,
    ROWS,
    VOCAB_SIZE,
    SamplingScenario,
)
from mtpcheck._internal.scenarios.sampling_capabilities import SamplingCapabilities
from mtpcheck._internal.worker.engines.protocol import Array, UnsupportedError
from mtpcheck._internal.worker.engines.toy_sampling import SamplingDriver, ToyModel
from mtpcheck._internal.worker.laws.base import Law
from mtpcheck._internal.worker.laws.distribution import adjust_logits, probabilities

#: The significance level of one scenario.
_ALPHA = FALSE_ALARM_RATE / MOST_SAMPLING_CASES


class _Draws(NamedTuple):
    """The generated tokens of many requests. Each array has one entry for each token."""

    tokens: Array
    #: The token's index within its round.
    places: Array
    #: The token before it.
    previous: Array
    #: How often each token of the vocabulary occurs in the request's output before it.
    counts: Array


class SamplingLaw(Law):
    def __init__(self, driver: SamplingDriver) -> None:
        self._driver = driver
        self.capabilities: SamplingCapabilities = driver.capabilities

    def coverage(self) -> Coverage:
        notes = [Note("false alarms", f"at most 1 in {round(1 / FALSE_ALARM_RATE):,} runs")]
        for name, reason in self.capabilities.unsupported.items():
            notes.append(Note("out of reach", f"{name}: {reason}"))
        coverage = Coverage(required=["an accepted draft", "a rejected draft"], notes=notes)
        if self.capabilities.lossy:
            notes.append(Note("tokens judged", "no share applies, as a lossy verifier is measured"))
        else:
            coverage.counted.append("tokens")
        return coverage

    def judge(self, scenario: SamplingScenario) -> Judgement:
        if scenario.variant not in ("", *self.capabilities.variants):
            raise UnsupportedError(f"this engine, as it is set up, has no {scenario.variant}")
        self._driver.variant = scenario.variant
        model, num_params = _toy_model(scenario), len(scenario.params)
        rows = [
            replace(scenario.params[row % num_params], seed=scenario.model * ROWS + row)
            for row in range(ROWS)
        ]
        tokens = self._driver.sample(model, PROMPT, rows, scenario.drafts, scenario.rounds)
        lengths = (tokens != NO_TOKEN).sum(axis=2)
        judgement = Judgement()
        if (lengths > 1).any():
            judgement.judged.append("an accepted draft")
        if (lengths <= scenario.drafts).any():
            judgement.judged.append("a rejected draft")
        for index, params in enumerate(scenario.params):
            rounds, earlier = tokens[index::num_params], len(judgement.findings)
            if _well_formed(rounds):
                alpha = _ALPHA / num_params
                self._test_distribution(model, params, rounds, alpha, scenario, judgement)
            else:
                message = "A round's 'token_ids' are not one or more tokens followed by padding."
                judgement.findings.append(_finding("malformed-round", message))
                judgement.cut_short = True
            # The rows that share their parameters count as one request.
            found = judgement.findings[earlier:]
            judgement.findings[earlier:] = [replace(f, request=f"group {index}") for f in found]
        return judgement

    def _test_distribution(
        self,
        model: ToyModel,
        params: Params,
        rounds: Array,
        alpha: float,
        scenario: SamplingScenario,
        judgement: Judgement,
    ) -> None:
        """Test the tokens of the requests that have these parameters, at significance `alpha`."""
        tokens, places, previous, counts = _flatten_rounds(rounds)
        logits = adjust_logits(model.target[previous], counts, PROMPT, params)
        probs, certain = probabilities(logits, params)
        tokens, places, previous, probs = (
            array[certain] for array in (tokens, places, previous, probs)
        )
        count = Count(len(tokens))
        count.skip("where rounding may move a cut-off", len(certain) - len(tokens))
        if not len(tokens):
            judgement.add_count("tokens", count)
            return
        described = ", ".join(describe_fields(params)) or "greedy sampling"
        if lossy := self.capabilities.lossy:
            name = f"{lossy}, total variation from the target under {described}"
            contexts = previous if scenario.contextual else np.zeros_like(previous)
            judgement.lossy_by_design[name] = _total_variation(tokens, probs, contexts)
            return
        if (impossible := np.flatnonzero(probs[np.arange(len(tokens)), tokens] == 0)).size:
            first = impossible[0]
            message = (
                f"Under {described}, 'token_ids' has token {tokens[first]} "
                f"at place {places[first]} of a round, where its probability is 0. "
                f"That happened in {impossible.size} draws."
            )
            notes = (Note("expected", show(probs[first])),)
            ruled_out = probs[:, tokens[first]] == 0
            picture = _frequency_picture(
                f"where token {tokens[first]} is ruled out", probs[ruled_out], tokens[ruled_out]
            )
            judgement.findings.append(_finding("impossible-token", message, notes, picture))
            judgement.cut_short = True
            return
        groups = {"of all tokens": np.ones(len(tokens), dtype=bool)}
        groups |= {
            f"at place {place} of a round": places == place for place in range(rounds.shape[2])
        }
        groups |= {f"after token {token}": previous == token for token in range(VOCAB_SIZE)}
        evidence = strongest_evidence(probs, tokens, np.stack(list(groups.values()), axis=1))
        if evidence.log_ratio >= threshold(evidence.tests, alpha):
            message = (
                f"Under {described}, 'token_ids' does not have the target's distribution: "
                f"{list(groups)[evidence.group]}, too many are in {evidence.tokens}."
            )
            share = f"{evidence.observed:.3f} of {evidence.draws:,} draws"
            bias_notes = (Note("expected", f"{evidence.expected:.3f}"), Note("got", share))
            among, in_group = list(groups.items())[evidence.group]
            picture = _frequency_picture(among, probs[in_group], tokens[in_group])
            judgement.findings.append(_finding("biased", message, bias_notes, picture))
            return
        judgement.add_count("tokens", count)
        if params.temperature and np.ptp(probs, axis=0).max() < 1e-12:
            bias = smallest_bias(len(tokens), evidence.tests, alpha)
            judgement.sensitivity[f"smallest bias seen 95% of the time, under {described}"] = bias


def _well_formed(rounds: Array) -> bool:
    """Say whether every round has one or more tokens of the vocabulary, and then only padding."""
    is_token = rounds != NO_TOKEN
    lengths = is_token.sum(axis=2)
    padded_at_end = is_token == (np.arange(rounds.shape[2]) < lengths[..., None])
    in_range = (rounds >= NO_TOKEN) & (rounds < VOCAB_SIZE)
    return bool(padded_at_end.all() and lengths.all() and in_range.all())


def _total_variation(tokens: Array, probs: Array, contexts: Array) -> float:
    """Return the total variation distance from the expected tokens, averaged over the contexts."""
    excess = np.zeros((VOCAB_SIZE, VOCAB_SIZE))
    np.add.at(excess, contexts, np.eye(VOCAB_SIZE)[tokens] - probs)
    return float(np.abs(excess).sum() / (2 * len(tokens)))


def _toy_model(scenario: SamplingScenario) -> ToyModel:
    """Make a model whose drafts are often accepted, and often rejected."""
    random = np.random.default_rng(scenario.model)
    shape = (VOCAB_SIZE if scenario.contextual else 1, VOCAB_SIZE)
    # With evenly spread logits, every token is drawn often and every cut-off removes some token.
    target = random.permuted(np.broadcast_to(np.linspace(-0.9, 1.1, VOCAB_SIZE), shape), axis=1)
    errors = random.permuted(np.broadcast_to(np.linspace(-1.2, 1.2, VOCAB_SIZE), shape), axis=1)
    zeros = np.zeros((VOCAB_SIZE, VOCAB_SIZE))
    return ToyModel(
        (zeros + target).astype(np.float32), (zeros + target + errors).astype(np.float32)
    )


def _flatten_rounds(rounds: Array) -> _Draws:
    """List the tokens of a padded array of shape [rows, rounds, drafts + 1]."""
    flat = rounds.reshape(len(rounds), -1)
    is_token = flat != NO_TOKEN
    one_hot = (flat[..., None] == np.arange(VOCAB_SIZE)).astype(np.int32)
    counts = (one_hot.cumsum(axis=1) - one_hot)[is_token]
    tokens = flat[is_token]
    previous = np.where(counts.any(axis=1), np.roll(tokens, 1), PROMPT[-1])
    _, columns = np.nonzero(is_token)
    return _Draws(tokens, columns % rounds.shape[2], previous, counts)


def _frequency_picture(among: str, probs: Array, tokens: Array) -> Picture:
    shares = probs.mean(axis=0), np.bincount(tokens, minlength=VOCAB_SIZE) / len(tokens)
    expected, got = (tuple(side.astype(float).round(5).tolist()) for side in shares)
    return Picture(shares=Shares(among, len(tokens), expected, got))


def _finding(
    rule: str, message: str, notes: tuple[Note, ...] = (), picture: Picture | None = None
) -> Finding:
    return Finding(
        "sampling", rule, "error", message, subject="token_ids", notes=notes, picture=picture
    )
