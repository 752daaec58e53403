"""The `compare` check: runs two engines on the same prompts, one engine after the other.

The first engine generates all its outputs before the second starts. The second stays open while
the outputs are compared, because it is restarted after each divergence.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from mtpcheck._internal.compare.conventions import (
    CLEARLY_CLOSER,
    EQUAL_MARGINS,
    conventions_of,
    mean_difference,
)
from mtpcheck._internal.compare.divergence import OutputDiff
from mtpcheck._internal.compare.generation import TOP_LOGPROBS, CrashError, Generation, Tokens
from mtpcheck._internal.compare.greedy import compare_greedy
from mtpcheck._internal.compare.judge import Assessment, assess
from mtpcheck._internal.compare.noise import Noise, measure_noise
from mtpcheck._internal.compare.prompt_files.limits import check_lengths
from mtpcheck._internal.compare.prompts import random_prompts
from mtpcheck._internal.compare.sampled import judge_samples
from mtpcheck._internal.compare.worker_generator import JobRunner, WorkerGenerator
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install.engines import Engine
from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.install.worker_process import RefusedError, WorkerLostError
from mtpcheck._internal.results.model import CheckResult, Finding, Note, Verdict
from mtpcheck._internal.scenarios.decoding import MOST_NEW_TOKENS, Request
from mtpcheck._internal.scenarios.params import Params


class RequestCounts(NamedTuple):
    greedy: int
    sampled: int


#: How many requests each profile sends to each engine.
REQUEST_COUNTS = {
    "quick": RequestCounts(greedy=12, sampled=12),
    "ci": RequestCounts(greedy=24, sampled=96),
    "nightly": RequestCounts(greedy=200, sampled=200),
}

PoolOpener = Callable[[Engine], AbstractContextManager[WorkerPool]]


@dataclass(frozen=True)
class Workload:
    """The requests of a comparison. Replay files store it, so its fields keep their names."""

    prompts: tuple[Tokens, ...] = ()
    #: How many random prompts are drawn if there are no `prompts`.
    count: int = REQUEST_COUNTS["ci"].greedy
    #: How many requests are sampled at temperature 1. They use the prompts in rotation.
    samples: int = REQUEST_COUNTS["ci"].sampled
    max_tokens: int = 32
    seed: int = 0

    def __post_init__(self) -> None:
        if not 1 <= self.max_tokens <= MOST_NEW_TOKENS:
            raise ValueError(f"the number of new tokens must be 1 to {MOST_NEW_TOKENS}")
        if self.count < 1 or self.samples < 0 or not all(self.prompts):
            raise ValueError("there must be at least one prompt, and none may be empty")


@dataclass
class Comparison:
    """One comparison. However `run` ends, `result` and `findings` hold what is known so far."""

    workload: Workload
    open_pool: PoolOpener
    show_stage: Callable[[str], None]
    run_as_job: JobRunner = lambda request: request()
    result: CheckResult = field(default=CheckResult("compare", "not-run", "the run was stopped"))
    findings: list[Finding] = field(default_factory=list)
    _notes: list[Note] = field(default_factory=list)

    def run(self, first: Engine, second: Engine, names: tuple[str, str]) -> None:
        """Compare two engines. `names` are what findings and notes call them."""
        started = time.monotonic()
        try:
            self._compare(first, second, names)
        except (RefusedError, WorkerLostError, CrashError) as error:
            reason = str(error).partition("\n")[0]
            self.result = replace(self.result, verdict="not-run", reason=reason)
        finally:
            failed = any(finding.severity == "error" for finding in self.findings)
            self.result = replace(
                self.result,
                verdict="fail" if failed else self.result.verdict,
                # The reference engine may be restarted many times.
                notes=tuple(dict.fromkeys(self._notes)),
                seconds=round(time.monotonic() - started, 2),
            )

    def _compare(self, first_engine: Engine, second_engine: Engine, names: tuple[str, str]) -> None:
        first_name, second_name = names
        for engine in (first_engine, second_engine):
            check_lengths(self.workload.prompts, self.workload.max_tokens, engine)
        with self._start(first_engine, first_name) as first:
            self._prepare_prompts(first_engine, first)
            workload, greedy = self.workload, Params(logprobs=TOP_LOGPROBS)
            requests = [Request(prompt, workload.max_tokens, greedy) for prompt in workload.prompts]
            first_outputs, first_noise = self._generate_greedy(first, first_name, requests)
            self._test_sampling(first, first_name)
        with ExitStack() as stack:
            if second_engine.is_reference and not first_engine.is_reference:
                second = self._start_reference(stack, second_engine, names, first_outputs)
            else:
                second = stack.enter_context(self._start(second_engine, second_name))
            self._prepare_prompts(second_engine, second)
            second_outputs, second_noise = self._generate_greedy(second, second_name, requests)
            self.show_stage("compare: going on from each divergence")
            diff = compare_greedy(requests, first_outputs, second_outputs, second)
            noise = first_noise.combined_with(second_noise)
            assessment = assess(diff, noise, names)
            assessment.doubts += sorted(first.doubts | second.doubts)
            self.findings += assessment.findings
            self._notes += _summary_notes(diff, noise) + assessment.notes
            result = _result(diff, assessment, sum(request.max_tokens for request in requests))
            self.result = replace(self.result, cases=result.cases)
            self._test_sampling(second, second_name)
        self.result = result

    def _start_reference(
        self, stack: ExitStack, reference: Engine, names: tuple[str, str], outputs: list[Generation]
    ) -> WorkerGenerator:
        """Start the reference with the correct drafting conventions, and check `outputs` by them.

        Each convention that the other engine breaks is reported. The reference then adopts the
        engine's choice, so that it does not mask other bugs. Settings that the user gave are kept.
        """
        conventions = [
            convention
            for convention in conventions_of(reference.checkpoint)
            if convention.setting not in reference.choice.args
        ]

        def restart(args: dict[str, Any]) -> WorkerGenerator:
            stack.close()
            engine = replace(reference, choice=replace(reference.choice, args=args))
            generator = stack.enter_context(self._start(engine, names[1]))
            self._prepare_prompts(engine, generator)
            return generator

        args = reference.choice.args | {c.setting: c.right for c in conventions}
        generator = restart(args)
        for convention in conventions:
            if not (samples := convention.samples(self.workload.prompts, outputs)):
                continue
            right_way = mean_difference(samples, generator.draft_logit_margin)
            if right_way < EQUAL_MARGINS:
                continue
            other_args = args | {convention.setting: not convention.right}
            generator = restart(other_args)
            other_way = mean_difference(samples, generator.draft_logit_margin)
            if other_way < CLEARLY_CLOSER * right_way:
                args = other_args
                self.findings.append(
                    convention.finding(names[0], len(samples), right_way, other_way)
                )
            else:
                generator = restart(args)
        if conventions:
            settings = ", ".join(f"{c.setting}={args[c.setting]}" for c in conventions)
            self._notes.append(Note("drafting", f"the reference ran with {settings}"))
        return generator

    @contextmanager
    def _start(self, engine: Engine, name: str) -> Iterator[WorkerGenerator]:
        """Start an engine, and record its crashes however the block ends."""
        if "decoding" not in engine.spec.laws:
            raise RefusedError(f"the {engine.spec.name} adapter does not generate tokens")
        self.show_stage(f"compare: starting {name}")
        with self.open_pool(engine) as pool:
            generator = WorkerGenerator(pool, self.run_as_job)
            facts = pool.facts
            words = filter(None, (engine.spec.name, facts["version"], f"on {facts['device']}"))
            self._notes.append(Note(name, f"{' '.join(words)}, at {pool.imported}"))
            self._notes += [Note("stand-in", f"{name}: {text}") for text in facts["stand_ins"]]
            try:
                yield generator
            finally:
                for crash in generator.crashes:
                    self.findings.append(replace(crash, notes=(Note("side", name), *crash.notes)))
                if generator.fallback:
                    self._notes.append(Note("after a crash", f"{name} ran {generator.fallback}"))

    def _generate_greedy(
        self, generator: WorkerGenerator, name: str, requests: list[Request]
    ) -> tuple[list[Generation], Noise]:
        self.show_stage(f"compare: {name} generates")
        generations = generator.generate(requests)
        noise = measure_noise(generator, requests, generations)
        if drafted := sum(generation.output.drafted for generation in generations):
            accepted = sum(generation.output.accepted for generation in generations)
            self._notes.append(Note("acceptance", f"{name}: {accepted} of {drafted} drafts"))
        return generations, noise

    def _test_sampling(self, generator: WorkerGenerator, name: str) -> None:
        workload, capabilities = self.workload, generator.capabilities
        if "temperature" in capabilities.unsupported:
            self._notes.append(Note("sampled", f"{name}: not tested, as it runs greedy only"))
        elif workload.samples:
            self.show_stage(f"compare: {name} samples")
            requests = []
            for number in range(workload.samples):
                prompt = workload.prompts[number % len(workload.prompts)]
                seed = (workload.seed * workload.samples + number + 1) % 2**31
                params = Params(temperature=1.0, logprobs=TOP_LOGPROBS, seed=seed)
                requests.append(Request(prompt, workload.max_tokens, params))
            outcome = judge_samples(name, generator.generate(requests), capabilities.lossy)
            self._notes.append(outcome.note)
            if outcome.finding:
                self.findings.append(outcome.finding)

    def _prepare_prompts(self, engine: Engine, generator: WorkerGenerator) -> None:
        """Draw prompts if there are none yet, or else check that they fit the vocabulary."""
        workload, vocab_size = self.workload, generator.capabilities.vocab_size
        if not workload.prompts:
            prompts = random_prompts(workload.count, vocab_size, workload.seed)
            self.workload = replace(workload, prompts=tuple(prompts))
        for number, prompt in enumerate(workload.prompts, 1):
            if max(prompt) >= vocab_size and not engine.url:  # A server's size may be a guess.
                raise UsageError(
                    f"prompt {number} has the token {max(prompt)}, "
                    f"and {engine.spec.name}'s model has only {vocab_size} tokens"
                )


def _summary_notes(diff: OutputDiff, noise: Noise) -> list[Note]:
    """Say how much was compared, and how much of it differed."""
    sizes = {
        rule: [d.size for d in diff.differences if d.rule == rule]
        for rule in ("other-token", "other-logprob", "other-draft")
    }
    known = {rule: [size for size in sizes[rule] if size is not None] for rule in sizes}
    ties = {rule: sum(size <= noise.rounding for size in known[rule]) for rule in known}
    tokens = f"{len(sizes['other-token'])} of {diff.positions} differ"
    if not diff.drafts:
        drafts = "not compared: one side shows none"
    else:
        drafts = (
            f"{len(sizes['other-draft'])} of {diff.drafts} differ, "
            f"{ties['other-draft']} at a near tie; acceptance compared in {diff.rounds} rounds"
        )
    largest = max(known["other-logprob"], default=None)
    return [
        Note("tokens", f"{tokens}, {ties['other-token']} at a near tie"),
        Note("logprobs", "not compared" if largest is None else f"differ by {largest:.2g} at most"),
        Note("drafts", drafts),
        Note("noise", f"measured {noise.measured:.2g}; up to {noise.rounding:.2g} counts as equal"),
    ]


def _result(diff: OutputDiff, assessment: Assessment, requested_positions: int) -> CheckResult:
    """Decide between `pass` and `inconclusive`. `Comparison.run` handles a check with errors."""
    doubts = list(assessment.doubts)
    if 2 * diff.positions < requested_positions:
        doubts.append(f"only {diff.positions} of {requested_positions} positions could be compared")
    verdict: Verdict = "inconclusive" if doubts else "pass"
    return CheckResult("compare", verdict, "; ".join(doubts) or None, diff.positions)
