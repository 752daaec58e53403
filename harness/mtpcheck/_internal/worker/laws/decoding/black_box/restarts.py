"""Asks for the end of a greedy output again, with the tokens before it moved into the prompt.

    output       a b c d e f
    restarted    - - - d e f     its prompt now ends in a b c

The first token after a prompt is never a draft, and no rejected draft has touched its KV cache.
So this is as near as a client can get to a server without speculation.
"""

from collections.abc import Collection, Iterator, Sequence

from mtpcheck._internal.results.outputs import Logprob, Output
from mtpcheck._internal.scenarios.capabilities import EXACT_TOLERANCE
from mtpcheck._internal.scenarios.decoding import Settings
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.scenarios.precision import usual_noise_limit
from mtpcheck._internal.worker.laws.decoding.black_box.noise import check_noise, distance
from mtpcheck._internal.worker.laws.decoding.expected import NUM_TOP_LOGPROBS, Solo, SoloRuns
from mtpcheck._internal.worker.laws.decoding.tokens import common_length
from mtpcheck._internal.worker.laws.decoding.violation import OutputLocation, Violation

_LENGTH = 3
_RESTARTED = "that it gets with its earlier tokens in the prompt"


class Restarts:
    def __init__(self, solo_runs: SoloRuns, tolerance: float) -> None:
        self._solo_runs, self._tolerance = solo_runs, tolerance

    def after(self, prompt: Sequence[int], tokens: Sequence[int]) -> Output:
        """Return the few greedy tokens that follow these, with no bias and no penalty."""
        solo = Solo(Settings(), (*prompt, *tokens), _LENGTH, Params(logprobs=NUM_TOP_LOGPROBS))
        return self._solo_runs.run(solo).output

    def check_last_tokens(
        self, name: str, prompt: Sequence[int], alone: Output
    ) -> Iterator[Violation]:
        """Check the end of an output, where any damage from rejected drafts has added up."""
        start = max(len(alone.tokens) - _LENGTH, 1)
        if start >= len(alone.tokens):
            return
        again = self.after(prompt, alone.tokens[:start])
        comparable = common_length(alone.tokens[start:], again.tokens) + 1
        entries, wanted = alone.logprobs[start:][:comparable], again.logprobs[:comparable]
        for index, (entry, right) in enumerate(zip(entries, wanted, strict=False), start):
            subject = f"Even alone, request {name}'s"
            differs = entry.token != right.token
            if differs and not _is_near_best(entry.token, right, self._tolerance):
                message = f"{subject} token at index {index} is not the one {_RESTARTED}."
                rule, field, values = "wrong-token", "token_ids", (right.token, entry.token)
                yield Violation(rule, field, message, *values, OutputLocation(name))
                return
            if (gap := distance(entry, right)) >= self._tolerance:
                message = (
                    f"{subject} 'logprobs' at index {index} are {gap:.2g} away from those "
                    f"{_RESTARTED}."
                )
                tops = right.top_logprobs, entry.top_logprobs
                yield Violation("wrong-logprob", "logprobs", message, *tops, OutputLocation(name))
                return
        yield from check_noise(name, entries, wanted, self._tolerance, _RESTARTED)

    def confirm_stop(
        self, prompt: Sequence[int], tokens: Sequence[int], ordinary_tokens: Collection[int]
    ) -> bool:
        """Say whether the model itself ends an output after these tokens.

        A server may show the end token or leave it out, and does not say which token it is.
        `ordinary_tokens` are known to end no output.
        """
        last, again = list(tokens[-1:]), self.after(prompt, tokens[:-1])
        if again.tokens == last and again.finish_reason == "stop":
            # With one token, that was the same request again, which a bug would end as well.
            is_unproven = len(tokens) == 1 and tokens[0] in ordinary_tokens
            return not (is_unproven and self.after(prompt, tokens).tokens)
        index = common_length(last, again.tokens)
        if index >= len(again.logprobs):
            return self._tolerance > EXACT_TOLERANCE and again.finish_reason == "stop"
        # Rounding may have decided between the end token and another.
        entry, limit = again.logprobs[index], usual_noise_limit(self._tolerance)
        if index < len(last):
            return _is_near_best(last[0], entry, limit)
        return any(entry.logprob - value < limit for value in entry.top_logprobs[1:])


def _is_near_best(token: int, entry: Logprob, limit: float) -> bool:
    """A negative id stands for a token that is known only by its text, and may be this one."""
    top = zip(entry.top_tokens, entry.top_logprobs, strict=True)
    near = [rival for rival, value in top if entry.logprob - value < limit]
    return token in near or min(near, default=0) < 0 or near == list(entry.top_tokens)
