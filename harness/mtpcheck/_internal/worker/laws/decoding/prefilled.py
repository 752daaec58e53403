"""Clean drafts from the engine itself: those of a new engine with the tokens so far as prompt."""

from collections.abc import Sequence
from dataclasses import replace

from mtpcheck._internal.scenarios.decoding import Settings
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.engines.generation import DecodingDriver, Turn
from mtpcheck._internal.worker.laws.decoding.drafts import wrong_draft, wrong_lead
from mtpcheck._internal.worker.laws.decoding.expected import Expected
from mtpcheck._internal.worker.laws.decoding.outputs import adjusts

_Tokens = tuple[int, ...]
_AT_ONCE = Settings().max_seqs
_MOST_STEPS = 4  # from a prompt to its first drafts

_NOISE_OF_A_LEAD = 5  # in tolerances: it is the difference of two logits, from two runs


class Prefilled:
    def __init__(self, driver: DecodingDriver) -> None:
        self._driver = driver
        self._known: dict[tuple[Settings, _Tokens], Turn] = {}

    def check(
        self, name: str, turns: Sequence[Turn], expected: Expected, settings: Settings
    ) -> None:
        """A prompt is not penalised as output is, so only plain greedy requests are judged."""
        if expected.params.temperature or expected.script or adjusts(expected.params):
            return
        plain = Settings(drafts=settings.drafts, mtp_layers=settings.mtp_layers)
        prompt, tokens, proposals = expected.request.prompt, list[int](), []
        for turn in turns:
            tokens += turn.new_tokens
            # Where a stop cut the step short, its drafts follow tokens that were never sent.
            whole = len(turn.new_tokens) > turn.accepted or not turn.verified
            if turn.proposed and whole and not turn.filler and 0 < len(tokens) < expected.limit:
                proposals.append(((*prompt, *tokens[:-1]), tokens[-1], turn))
        new = [before for before, _, _ in proposals if (plain, before) not in self._known]
        for start in range(0, len(new), _AT_ONCE):
            self._prefill(plain, new[start : start + _AT_ONCE])
        for before, last, turn in proposals:
            clean, done = self._known.get((plain, before)), len(before) + 1 - len(prompt)
            if clean is None or clean.new_tokens != [last]:
                continue  # a near tie in the target
            drafts = turn.proposed
            usable = drafts[: expected.limit - done]  # a draft past the end is never used
            for place, (got, wanted) in enumerate(zip(usable, clean.proposed, strict=False)):
                if clean.leads and clean.leads[place] < self._driver.tolerance:
                    break
                if got != wanted:
                    raise wrong_draft(name, done, clean.proposed[: place + 1], drafts[: place + 1])
                # A wrong state moves the drafter's logits long before it changes a draft.
                leads = [side.leads[place] for side in (clean, turn) if side.leads]
                moved = max(leads) - min(leads) if leads and self._driver.steady_leads else 0
                if moved > _NOISE_OF_A_LEAD * self._driver.tolerance:
                    raise wrong_lead(name, done, drafts[: place + 1], *leads)

    def _prefill(self, settings: Settings, prompts: Sequence[_Tokens]) -> None:
        length = 2 * (settings.drafts + 1)
        server = self._driver.start(settings, max(map(len, prompts)) + length)
        waiting = {str(number): prompt for number, prompt in enumerate(prompts)}
        for name, prompt in waiting.items():
            server.add(name, prompt, length, Params(), [])
        for _ in range(_MOST_STEPS * len(prompts)):
            if not server.busy():
                break
            for turn in server.step().turns:
                if turn.proposed and turn.request in waiting:
                    tokens = server.output(turn.request).tokens
                    first = replace(turn, new_tokens=tokens)
                    self._known[settings, waiting.pop(turn.request)] = first
                    server.abort(turn.request)
