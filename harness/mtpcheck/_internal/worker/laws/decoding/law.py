"""Serves a scenario's requests together, and compares each with what it generates alone."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from mtpcheck._internal.results.judgement import Count, Coverage, Judgement
from mtpcheck._internal.results.kernel_faults import is_fatal
from mtpcheck._internal.results.model import Finding, Note
from mtpcheck._internal.results.outputs import Logprob
from mtpcheck._internal.scenarios.capabilities import DecodingCapabilities
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Settings
from mtpcheck._internal.worker.engines.generation import DecodingDriver, DraftOracle
from mtpcheck._internal.worker.engines.protocol import UnsupportedError
from mtpcheck._internal.worker.engines.text_params import has_grammar
from mtpcheck._internal.worker.laws.base import Law
from mtpcheck._internal.worker.laws.decoding.acceptance import (
    check_acceptance,
    count_tokens_before_padding,
    count_tokens_fixed_by_seed,
)
from mtpcheck._internal.worker.laws.decoding.drafts.check import DraftChecker
from mtpcheck._internal.worker.laws.decoding.drafts.oracle import OracleDrafts
from mtpcheck._internal.worker.laws.decoding.expected import ExpectedOutput, SoloRuns
from mtpcheck._internal.worker.laws.decoding.outputs import check_end, check_logprobs
from mtpcheck._internal.worker.laws.decoding.picture import finding_with_picture
from mtpcheck._internal.worker.laws.decoding.reached import (
    expected_names,
    grouped_by_reason,
    names_reached,
    options_out_of_reach,
)
from mtpcheck._internal.worker.laws.decoding.serve import (
    ServedRequest,
    ServeResult,
    StalledError,
    serve_until_error,
)
from mtpcheck._internal.worker.laws.decoding.slots import shared_slots
from mtpcheck._internal.worker.laws.decoding.step_trace import trace_of
from mtpcheck._internal.worker.laws.decoding.text import check_options
from mtpcheck._internal.worker.laws.decoding.tokens import (
    AFTER_TRIMMED_DRAFTS,
    TokenMatch,
    common_length,
    match_tokens,
)
from mtpcheck._internal.worker.laws.decoding.violation import OutputLocation, Violation
from mtpcheck._internal.worker.laws.engine_package import EnginePackage
from mtpcheck._internal.worker.shared_cache import SharedCache

#: The rules whose findings come first. The others keep the order in which they were checked.
_MOST_FUNDAMENTAL = (
    "crash", "stalled", "ranks-disagree", "shared-slot", "broken-constraint", "wrong-token",
    "wrong-end",
)  # fmt: skip


class DecodingLaw(Law):
    def __init__(self, driver: DecodingDriver, cache: SharedCache, package: EnginePackage) -> None:
        self._driver, self._package = driver, package
        self.capabilities: DecodingCapabilities = driver.capabilities
        self._solo_runs = SoloRuns(driver.oracle, cache)
        self._drafts = DraftChecker(driver.oracle, cache, self._solo_runs)

    def coverage(self) -> Coverage:
        capabilities = self.capabilities
        out_of_reach = [*self._out_of_reach(), *options_out_of_reach(capabilities)]
        for values in capabilities.incompatible:
            out_of_reach.append(" with ".join(f"{name}={values[name]}" for name in sorted(values)))
        if capabilities.lossy:
            out_of_reach.append(f"seeded requests, as it is lossy: {capabilities.lossy}")
        elif capabilities.drafts_from_other_requests:
            out_of_reach.append("drafts and seeded requests, as it drafts from other requests")
        elif capabilities.draft_count_varies:
            out_of_reach.append("seeded requests, as their draws follow the number of drafts")
        elif not capabilities.seed_fixes_tokens:
            out_of_reach.append("seeded requests, as its rounding errors change their draws")
        notes = [Note("out of reach", text) for text in out_of_reach]
        coverage = Coverage(expected=expected_names(capabilities), notes=notes, counted=["tokens"])
        speculates = capabilities.features["drafts"] != [0]
        if speculates:
            coverage.required = ["an accepted draft", "a rejected draft"]
        if capabilities.black_box:
            notes.append(Note("drafts judged", "no share applies, as the drafter cannot be seen"))
            return coverage
        coverage.required.append("KV slots")
        if speculates and not capabilities.drafts_from_other_requests:
            coverage.counted.append("drafts")
        return coverage

    def _out_of_reach(self) -> list[str]:
        return grouped_by_reason(self.capabilities.unsupported)

    def judge(self, scenario: DecodingScenario) -> Judgement:
        settings, judgement = scenario.settings, Judgement()
        if lacking := self.capabilities.lacks(scenario):
            names = ", ".join(sorted(lacking))
            raise UnsupportedError(f"the scenario needs what is out of reach here: {names}")
        expected: dict[str, ExpectedOutput] = {}
        vocabulary = self._solo_runs.vocabulary_for([], settings)
        with self._reporting_errors(judgement):
            vocabulary = self._solo_runs.vocabulary_for(scenario.requests, settings)
        for name, request in scenario.named().items():
            with self._reporting_errors(judgement, name):  # The others go on without this request.
                first = self._solo_runs.expected_for(request, settings, vocabulary)
                expected |= self._solo_runs.samples_of(name, first)
        if expected:
            with self._reporting_errors(judgement):
                self._play(settings, expected, judgement)
        judgement.findings.sort(key=_rank)
        judgement.drop_repeated_findings()
        return judgement

    @contextmanager
    def _reporting_errors(self, judgement: Judgement, request: str | None = None) -> Iterator[None]:
        """Record a crash or a stall of the engine as a finding, and go on after the block."""
        try:
            yield
        except Exception as error:
            self._report_error(error, judgement, request)

    def _report_error(self, error: Exception, judgement: Judgement, request: str | None) -> None:
        if isinstance(error, StalledError):
            finding = error.finding("decoding")
        else:
            finding = self._package.crash_finding("decoding", error)
        judgement.findings.append(replace(finding, request=request))
        judgement.cut_short = True

    def _play(
        self, settings: Settings, expected: Mapping[str, ExpectedOutput], judgement: Judgement
    ) -> None:
        requests = {name: replace(e.request, params=e.params) for name, e in expected.items()}
        scripts = {name: e.script for name, e in expected.items()}
        served = serve_until_error(self._driver, settings, requests, scripts, is_watched=True)
        judgement.trace, judgement.outputs = trace_of(served, requests), served.outputs
        if served.error:
            self._report_error(served.error, judgement, None)
        else:
            _record_coverage(served, judgement)
            judgement.judged += names_reached(settings, expected, served)
        damaged_from: dict[str, int] = {}
        for shared in shared_slots(served.steps):
            judgement.findings.append(shared.finding)
            damaged_from = shared.damaged_from | damaged_from
        for name in sorted(served.outputs):
            with self._reporting_errors(judgement, name):
                counts = self._judge_request(
                    served.request(name), expected[name], settings, damaged_from, judgement
                )
                for kind, count in ({} if served.error else counts).items():
                    judgement.add_count(kind, count)
        if served.held_blocks:
            problem = "still in use" if served.held_blocks > 0 else "freed twice"
            message = (
                f"Every request has ended, but the engine has {abs(served.held_blocks)} of its "
                f"'kv_blocks' {problem}."
            )
            leak = Violation("leaked-blocks", "kv_blocks", message, 0, served.held_blocks)
            judgement.findings.append(leak.finding)

    def _judge_request(
        self,
        served: ServedRequest,
        expected: ExpectedOutput,
        settings: Settings,
        damaged_from: Mapping[str, int],
        judgement: Judgement,
    ) -> dict[str, Count]:
        """Add a request's findings to the judgement. If it has none, return what was judged.

        What follows a wrong token or a shared KV slot is a consequence, and is left unjudged. So
        are the drafts that follow a wrong draft.
        """
        tokens, drafts = Count(), Count()
        match = self._match_tokens(served, expected, settings, tokens)
        damage, reported = damaged_from.get(served.name), set()
        for violation in self._violations(served, match, settings, drafts):
            finding = violation.finding
            if damage is not None and (finding.index or 0) >= damage:
                judgement.cut_short = True
            elif (finding.rule, finding.subject) not in reported:
                reported.add((finding.rule, finding.subject))
                judgement.findings.append(
                    finding_with_picture(violation, served, match.expected, self.capabilities)
                )
        has_wrong_draft = any(rule == "wrong-draft" for rule, _ in reported)
        judgement.cut_short |= bool(match.violation) or has_wrong_draft
        return {} if reported or damage is not None else {"tokens": tokens, "drafts": drafts}

    def _match_tokens(
        self, served: ServedRequest, expected: ExpectedOutput, settings: Settings, count: Count
    ) -> TokenMatch:
        fixed = len(served.output.tokens)
        if self._trims_drafts(settings, expected) and expected.is_sampled:
            fixed = count_tokens_fixed_by_seed(served.steps, settings.drafts)
        if expected.is_sampled and self.capabilities.placeholders_use_draws:
            fixed = min(fixed, count_tokens_before_padding(served.steps))
        match = match_tokens(served, fixed, expected, self._solo_runs, self.capabilities)
        # A token that the seed does not fix was not judged, even if it is the expected one.
        count.judged = min(match.length, fixed)
        count.skip(match.reason or AFTER_TRIMMED_DRAFTS, len(served.output.tokens) - count.judged)
        return match

    def _trims_drafts(self, settings: Settings, expected: ExpectedOutput) -> bool:
        may_lack_room = settings.chunk or settings.preemption or settings.max_len
        return self.capabilities.trims_drafts and bool(
            may_lack_room or settings.drafts_by_batch_size or has_grammar(expected.params)
        )

    def _violations(
        self, served: ServedRequest, match: TokenMatch, settings: Settings, drafts: Count
    ) -> Iterator[Violation]:
        """Yield everything that is wrong with one request, and count its drafts in `drafts`."""
        if match.violation:
            yield match.violation
        yield from check_end(served, match.expected, self.capabilities.eos_token_ids)
        yield from self._check_target_logprobs(served, match)
        yield from check_options(served, match, self._solo_runs, self.capabilities.tolerance)
        yield from check_acceptance(
            served,
            match,
            settings.drafts,
            self._trims_drafts(settings, match.expected),
            self.capabilities,
        )
        if settings.drafts and match.length and not self.capabilities.drafts_from_other_requests:
            yield from self._drafts.check(served, match, settings, drafts)
            yield from self._check_draft_logprobs(served, match, settings)

    def _check_target_logprobs(
        self, served: ServedRequest, match: TokenMatch
    ) -> Iterable[Violation]:
        alone = match.expected.alone.logprobs[: match.length]
        named, tokens = [entry.token for entry in alone], served.output.tokens[: match.length]
        if named != tokens:
            message = (
                f"Request {served.name}'s 'logprobs' name other tokens than it produced, "
                "even when it runs alone."
            )
            location = OutputLocation(served.name, common_length(named, tokens))
            return [Violation("wrong-logprob", "logprobs", message, tokens, named, location)]
        return self._compare_logprobs(served, match, "logprobs", alone, match.length)

    def _check_draft_logprobs(
        self, served: ServedRequest, match: TokenMatch, settings: Settings
    ) -> Iterable[Violation]:
        expected, tokens = match.expected, served.output.tokens[: match.length]
        wanted: list[Logprob] = []
        if expected.params.draft_logprobs is None:
            pass
        elif isinstance(self._driver, DraftOracle):
            wanted = OracleDrafts(self._driver, settings, expected, tokens).logprobs()
        else:
            alone = self._solo_runs.draft_logprobs(expected, settings)
            wanted, tokens = alone.draft_logprobs, tokens[: common_length(tokens, alone.tokens)]
        return self._compare_logprobs(served, match, "draft_logprobs", wanted, len(tokens))

    def _compare_logprobs(
        self,
        served: ServedRequest,
        match: TokenMatch,
        field: str,
        wanted: list[Logprob],
        length: int,
    ) -> Iterable[Violation]:
        """Compare the first `length` entries of a field that `Output` and `Params` both have."""
        entries, top = getattr(served.output, field), getattr(match.expected.params, field)
        wanted = [] if top is None else wanted[:length]
        if served.interrupted:  # The last entries may still have been on their way.
            wanted = wanted[: len(entries)]
        if served.interrupted or length < len(served.output.tokens):
            entries = entries[:length]
        tolerance = self.capabilities.tolerance
        return check_logprobs(served.name, field, entries, wanted, top or 0, tolerance)


def _rank(finding: Finding) -> int:
    rule = "crash" if is_fatal(finding) else finding.rule
    return (*_MOST_FUNDAMENTAL, rule).index(rule)


def _record_coverage(served: ServeResult, judgement: Judgement) -> None:
    """Record which features took effect, and whether drafts were accepted and rejected."""
    outputs = served.outputs.values()
    judgement.mix = served.effective_features | {
        "logprobs": int(any(output.logprobs for output in outputs)),
        "draft_logprobs": int(any(output.draft_logprobs for output in outputs)),
    }
    if any(slots.written for step in served.steps for slots in step.slots):
        judgement.judged.append("KV slots")
    if any(output.accepted for output in outputs):
        judgement.judged.append("an accepted draft")
    if any(output.accepted < output.drafted for output in outputs):
        judgement.judged.append("a rejected draft")
