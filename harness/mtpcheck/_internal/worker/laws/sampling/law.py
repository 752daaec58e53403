"""Samples from a toy model through the engine's drafter and verifier, and tests every token.

Lossless speculation gives each token the target's distribution, even when conditioned on the
token's position in its round of drafting and verification. The tokens are therefore tested all
together, grouped by that position, and grouped by the previous token.

After a hostile row of the target, a request may get any token of the vocabulary, or end. All other
tokens are tested as usual: a drafter's logits must never change what a request gets.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from mtpcheck._internal.results.bias_evidence import smallest_bias, strongest_evidence, threshold
from mtpcheck._internal.results.judgement import Count, Coverage, Judgement
from mtpcheck._internal.results.model import Finding, Note
from mtpcheck._internal.results.outputs import NO_TOKEN
from mtpcheck._internal.results.pictures import Picture, Shares
from mtpcheck._internal.results.values import show
from mtpcheck._internal.scenarios.params import describe_fields
from mtpcheck._internal.scenarios.sampling import (
    FALSE_ALARM_RATE,
    MOST_SAMPLING_CASES,
    VOCAB_SIZE,
    SamplingScenario,
)
from mtpcheck._internal.scenarios.sampling_capabilities import SamplingCapabilities
from mtpcheck._internal.worker.debugger.journal import JOURNAL
from mtpcheck._internal.worker.engines.protocol import Array, UnsupportedError
from mtpcheck._internal.worker.engines.toy_sampling import SamplingDriver, ToyModel
from mtpcheck._internal.worker.laws.base import Law
from mtpcheck._internal.worker.laws.distribution import adjust_logits, probabilities
from mtpcheck._internal.worker.laws.sampling.description import describe_rounds, describe_shares
from mtpcheck._internal.worker.laws.sampling.toy_models import (
    ToyRequest,
    params_with_ids,
    toy_model,
    toy_requests,
)

#: The significance level of one scenario.
_ALPHA = FALSE_ALARM_RATE / MOST_SAMPLING_CASES
_NO_WIDE_VOCABULARY = "a wide vocabulary: this adapter samples only from the few toy tokens"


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
        if not self.capabilities.has_wide_vocabulary:
            notes.append(Note("out of reach", _NO_WIDE_VOCABULARY))
        coverage = Coverage(required=["an accepted draft", "a rejected draft"], notes=notes)
        if self.capabilities.lossy:
            notes.append(Note("tokens judged", "no share applies, as a lossy verifier is measured"))
        else:
            coverage.counted.append("tokens")
        return coverage

    def judge(self, scenario: SamplingScenario) -> Judgement:
        if scenario.variant not in self.capabilities.all_variants:
            raise UnsupportedError(f"this engine, as it is set up, has no {scenario.variant}")
        if scenario.wide and not self.capabilities.has_wide_vocabulary:
            raise UnsupportedError(_NO_WIDE_VOCABULARY)
        self._driver.variant = scenario.variant
        steps, judgement = scenario.steps(), Judgement()
        with JOURNAL.step(len(steps), steps[-1], judgement):  # The others only set the scene.
            self._play(scenario, judgement)
        return judgement

    def _play(self, scenario: SamplingScenario, judgement: Judgement) -> None:
        model, requests = toy_model(scenario), toy_requests(scenario)
        ids = model.ids.tolist()
        prompts = [tuple(ids[token] for token in request.prompt) for request in requests]
        rows = [params_with_ids(request.params, ids) for request in requests]
        tokens = self._driver.sample(model, prompts, rows, scenario.drafts, scenario.rounds)
        lengths = (tokens != NO_TOKEN).sum(axis=2)
        if (lengths > 1).any():
            judgement.judged.append("an accepted draft")
        if (lengths <= scenario.drafts).any():
            judgement.judged.append("a rejected draft")
        # The rows that differ only in their seeds count as one request.
        rows_by_name: dict[str, list[int]] = {}
        for row, request in enumerate(requests):
            rows_by_name.setdefault(_name(request), []).append(row)
        for name, alike in rows_by_name.items():
            earlier, alpha = len(judgement.findings), _ALPHA / len(rows_by_name)
            request, rounds = requests[alike[0]], tokens[alike]
            JOURNAL.write(partial(describe_rounds, _describe(request, scenario), rounds))
            self._judge_alike(model, request, rounds, alpha, scenario, judgement)
            found = judgement.findings[earlier:]
            judgement.findings[earlier:] = [replace(f, request=name) for f in found]
        for role, token in sorted(model.stray_inputs.items()):
            message = (
                f"The {role}'s 'input_ids' has token {token}, but the vocabulary has "
                f"{self._driver.vocab_size(model)} tokens. An embedding has no row for it."
            )
            stray = _finding("out-of-vocabulary", message)
            judgement.findings.append(replace(stray, subject="input_ids", request=role))

    def _judge_alike(
        self,
        model: ToyModel,
        request: ToyRequest,
        rounds: Array,
        alpha: float,
        scenario: SamplingScenario,
        judgement: Judgement,
    ) -> None:
        """Judge the rounds of the requests that are like this one."""
        size = self._driver.vocab_size(model)
        is_lost = request.hostile_at is not None and model.is_hostile
        outside = np.argwhere((rounds < NO_TOKEN) | (rounds >= size))
        if scenario.hostile and outside.size:  # Elsewhere such a token makes a round malformed.
            row, number, place = outside[0]
            message = (
                f"Under {_describe(request, scenario)}, 'token_ids' has token "
                f"{rounds[row, number, place]} {_at(place)}, "
                f"but the vocabulary has only {size} tokens."
            )
            judgement.findings.append(_finding("out-of-vocabulary", message))
            judgement.cut_short = True
            return
        if is_lost:  # Nothing is asked of its tokens from the hostile row on, nor of its rounds.
            flat = rounds.reshape(len(rounds), -1)
            from_the_row = (flat != NO_TOKEN).cumsum(axis=1) > request.hostile_at
            rounds = np.where(from_the_row, NO_TOKEN, flat).reshape(rounds.shape)
        in_range = ((rounds >= NO_TOKEN) & (rounds < model.vocab_size)).all()
        if not (in_range and (is_lost or _well_formed(rounds))):
            message = (
                "The 'token_ids' of one round of verification should be one or more tokens "
                "of the vocabulary, followed only by padding, but they are not."
            )
            judgement.findings.append(_finding("malformed-round", message))
            judgement.cut_short = True
        elif (unlisted := np.argwhere(~np.isin(rounds, [NO_TOKEN, *model.ids]))).size:
            row, number, place = unlisted[0]
            message = (
                f"Under {_describe(request, scenario)}, 'token_ids' has id "
                f"{rounds[row, number, place]} {_at(place)}, "
                "although the target gives it probability 0."
            )
            judgement.findings.append(_finding("impossible-token", message))
            judgement.cut_short = True
        else:
            draws = _flatten_rounds(model.toy_tokens(rounds), request.prompt, len(model.target))
            self._test_distribution(model, request, draws, alpha, scenario, judgement)

    def _test_distribution(
        self,
        model: ToyModel,
        request: ToyRequest,
        draws: _Draws,
        alpha: float,
        scenario: SamplingScenario,
        judgement: Judgement,
    ) -> None:
        """Test the tokens of the requests that are like this one, at significance `alpha`."""
        tokens, places, previous, counts = draws
        params = scenario.params[request.group]
        logits = adjust_logits(model.target[previous], counts, request.prompt, params)
        probs, certain = probabilities(logits, params)
        tokens, places, previous, probs = (
            array[certain] for array in (tokens, places, previous, probs)
        )
        count = Count(len(tokens))
        count.skip("where rounding may move a cut-off", len(certain) - len(tokens))
        if not len(tokens):
            judgement.add_count("tokens", count)
            return
        described = _describe(request, scenario)
        JOURNAL.write(partial(describe_shares, probs, tokens, places))
        if lossy := self.capabilities.lossy:
            # The figure is that of the close pair, so that it can be compared between releases.
            if scenario.pair == "close" and not scenario.hostile:
                name = f"{lossy}, total variation from the target under {described}"
                contexts = previous if scenario.contextual else np.zeros_like(previous)
                judgement.lossy_by_design[name] = _total_variation(tokens, probs, contexts)
            return
        if (impossible := np.flatnonzero(probs[np.arange(len(tokens)), tokens] == 0)).size:
            first = impossible[0]
            message = (
                f"Under {described}, 'token_ids' has token {tokens[first]} "
                f"{_at(places[first])}, although the target gives it probability 0. "
                f"{impossible.size:,} of {len(tokens):,} draws gave such a token."
            )
            notes = (Note("expected", show(probs[first])),)
            ruled_out = probs[:, tokens[first]] == 0
            picture = _frequency_picture(
                f"where token {tokens[first]} is ruled out", probs[ruled_out], tokens[ruled_out]
            )
            judgement.findings.append(_finding("impossible-token", message, notes, picture))
            judgement.cut_short = True
            return
        ordinary = tokens < VOCAB_SIZE  # The others count down to a hostile row, and are certain.
        tokens, places, previous = tokens[ordinary], places[ordinary], previous[ordinary]
        probs = probs[ordinary, :VOCAB_SIZE]
        if not len(tokens):
            judgement.add_count("tokens", count)
            return
        groups = {"over all positions": np.ones(len(tokens), dtype=bool)}
        groups |= {_at(place): places == place for place in range(scenario.drafts + 1)}
        groups |= {f"after token {token}": previous == token for token in range(VOCAB_SIZE)}
        evidence = strongest_evidence(probs, tokens, np.stack(list(groups.values()), axis=1))
        if evidence.log_ratio >= threshold(evidence.tests, alpha):
            among, in_group = list(groups.items())[evidence.group]
            message = (
                f"Under {described}, 'token_ids' does not follow the target's distribution. "
                f"{among.capitalize()}, {evidence.observed:.1%} of the draws are "
                f"{_one_of(evidence.tokens)}, but {evidence.expected:.1%} should be."
            )
            share = f"{evidence.observed:.3f} of {evidence.draws:,} draws"
            bias_notes = (Note("expected", f"{evidence.expected:.3f}"), Note("got", share))
            picture = _frequency_picture(among, probs[in_group], tokens[in_group])
            judgement.findings.append(_finding("biased", message, bias_notes, picture))
            return
        judgement.add_count("tokens", count)
        if params.temperature and not scenario.hostile and np.ptp(probs, axis=0).max() < 1e-12:
            bias = smallest_bias(len(tokens), evidence.tests, alpha)
            judgement.sensitivity[f"smallest bias seen 95% of the time, under {described}"] = bias


def _at(place: int) -> str:
    return f"at position {place} of a round of verification"


def _one_of(tokens: Sequence[int]) -> str:
    *first, last = map(str, tokens)
    return f"token {', '.join(first)} or {last}" if first else f"token {last}"


def _name(request: ToyRequest) -> str:
    if request.hostile_at is None:
        return f"group {request.group}"
    return f"group {request.group}, hostile at {request.hostile_at}"


def _describe(request: ToyRequest, scenario: SamplingScenario) -> str:
    described = ", ".join(describe_fields(scenario.params[request.group])) or "greedy sampling"
    if scenario.wide:
        described += " in a wide vocabulary"
    if not scenario.hostile:
        return described
    if request.hostile_at is None:
        return f"{described}, beside a request with {scenario.hostile}"
    return f"{described}, with {scenario.hostile} at output token {request.hostile_at}"


def _well_formed(rounds: Array) -> bool:
    """Say whether every round has one or more tokens, and then only padding."""
    is_token = rounds != NO_TOKEN
    lengths = is_token.sum(axis=2)
    padded_at_end = is_token == (np.arange(rounds.shape[2]) < lengths[..., None])
    return bool(padded_at_end.all() and lengths.all())


def _total_variation(tokens: Array, probs: Array, contexts: Array) -> float:
    """Return the total variation distance from the expected tokens, averaged over the contexts."""
    excess = np.zeros((VOCAB_SIZE, VOCAB_SIZE))
    np.add.at(excess, contexts, np.eye(VOCAB_SIZE)[tokens] - probs)
    return float(np.abs(excess).sum() / (2 * len(tokens)))


def _flatten_rounds(rounds: Array, prompt: Sequence[int], vocab_size: int) -> _Draws:
    """List the tokens of a padded array of shape [rows, rounds, drafts + 1]."""
    flat = rounds.reshape(len(rounds), -1)
    is_token = flat != NO_TOKEN
    one_hot = (flat[..., None] == np.arange(vocab_size)).astype(np.int32)
    counts = (one_hot.cumsum(axis=1) - one_hot)[is_token]
    tokens = flat[is_token]
    previous = np.where(counts.any(axis=1), np.roll(tokens, 1), prompt[-1])
    _, columns = np.nonzero(is_token)
    return _Draws(tokens, columns % rounds.shape[2], previous, counts)


def _frequency_picture(among: str, probs: Array, tokens: Array) -> Picture:
    shares = probs.mean(axis=0), np.bincount(tokens, minlength=probs.shape[1]) / len(tokens)
    expected, got = (tuple(side.astype(float).round(5).tolist()) for side in shares)
    return Picture(shares=Shares(among, len(tokens), expected, got))


def _finding(
    rule: str, message: str, notes: tuple[Note, ...] = (), picture: Picture | None = None
) -> Finding:
    return Finding(
        "sampling", rule, "error", message, subject="token_ids", notes=notes, picture=picture
    )
