"""The `compare` check: two engines on the same prompts, one after the other."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace

from mtpcheck._internal.compare.greedy import Tally, compare_greedy
from mtpcheck._internal.compare.judge import Judged, judge
from mtpcheck._internal.compare.noise import Noise, measure_noise
from mtpcheck._internal.compare.prompts import random_prompts
from mtpcheck._internal.compare.sampled import judge_samples
from mtpcheck._internal.compare.side import TOP, Answer, CrashError, Tokens
from mtpcheck._internal.compare.worker_side import JobRunner, WorkerSide
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install.engines import Engine
from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.install.worker_process import RefusedError, WorkerLostError
from mtpcheck._internal.results.judgement import downgrade
from mtpcheck._internal.results.model import CheckResult, Finding, Note, Verdict
from mtpcheck._internal.scenarios.decoding import MOST_NEW_TOKENS, Request
from mtpcheck._internal.scenarios.params import Params

#: By profile: greedy prompts, and sampled ones.
SIZES = {"quick": (12, 12), "ci": (24, 96), "nightly": (200, 200)}

Opener = Callable[[Engine], AbstractContextManager[WorkerPool]]


@dataclass(frozen=True)
class Workload:
    """With no `prompts`, `count` random ones are drawn. It is a replay file's scenario too."""

    prompts: tuple[Tokens, ...] = ()
    count: int = SIZES["ci"][0]
    samples: int = SIZES["ci"][1]
    max_tokens: int = 32
    seed: int = 0

    def __post_init__(self) -> None:
        if not 1 <= self.max_tokens <= MOST_NEW_TOKENS:
            raise ValueError(f"the number of new tokens must be 1 to {MOST_NEW_TOKENS}")
        if self.count < 1 or self.samples < 0 or not all(self.prompts):
            raise ValueError("there must be at least one prompt, and none may be empty")


@dataclass
class Comparison:
    """`result` and `findings` hold what is known so far, however `run` ends."""

    workload: Workload
    open_pool: Opener
    stage: Callable[[str], None]
    as_a_job: JobRunner = lambda request: request()
    result: CheckResult = field(default=CheckResult("compare", "not-run", "the run was stopped"))
    findings: list[Finding] = field(default_factory=list)
    _notes: list[Note] = field(default_factory=list)
    _outdated: bool = False

    def run(self, first: Engine, second: Engine, names: tuple[str, str]) -> None:
        started = time.monotonic()
        try:
            self._compare(first, second, names)
        except (RefusedError, WorkerLostError, CrashError) as error:
            reason = str(error).partition("\n")[0]
            self.result = replace(self.result, verdict="not-run", reason=reason)
        finally:
            if self._outdated:
                self.findings = list(map(downgrade, self.findings))
            failed = any(finding.severity == "error" for finding in self.findings)
            self.result = replace(
                self.result,
                verdict="fail" if failed else self.result.verdict,
                notes=tuple(self._notes),
                seconds=round(time.monotonic() - started, 2),
            )

    def _compare(self, first: Engine, second: Engine, names: tuple[str, str]) -> None:
        with self._side(first, names[0]) as mine:
            self._fit_prompts(first, mine)
            requests = self._requests(Params(logprobs=TOP), self.workload.prompts)
            firsts, noise = self._generate(mine, names[0], requests)
            self._sample(mine, names[0])
        drafting = mine.capabilities.reference_settings
        if second.is_reference:  # it can draft as either engine does
            choice = replace(second.choice, args=drafting | second.choice.args)
            second = replace(second, choice=choice)
        with self._side(second, names[1]) as theirs:
            self._fit_prompts(second, theirs)
            seconds, other_noise = self._generate(theirs, names[1], requests)
            unlike = _unlike_drafters(drafting, second, theirs)
            self.stage("compare: going on from each divergence")
            tally = compare_greedy(requests, firsts, seconds, theirs, with_drafts=not unlike)
            noise = noise.with_other(other_noise)
            judged = judge(tally, noise, names)
            judged.doubts += sorted(mine.doubts | theirs.doubts)
            self.findings += judged.findings
            self._notes += _account(tally, noise, unlike) + judged.notes
            result = _result(tally, judged, sum(request.max_tokens for request in requests))
            self.result = replace(self.result, cases=result.cases)
            self._sample(theirs, names[1])
        self.result = result

    @contextmanager
    def _side(self, engine: Engine, name: str) -> Iterator[WorkerSide]:
        if "decoding" not in engine.spec.laws:
            raise RefusedError(f"the {engine.spec.name} adapter does not generate tokens")
        self.stage(f"compare: starting {name}")
        with self.open_pool(engine) as pool:
            side = WorkerSide(pool, self.as_a_job)
            facts = pool.facts
            about = filter(None, (engine.spec.name, facts["version"], f"on {facts['device']}"))
            self._notes.append(Note(name, f"{' '.join(about)}, at {pool.imported}"))
            self._notes += [Note("stand-in", f"{name}: {text}") for text in facts["stand_ins"]]
            try:
                yield side
            finally:
                self._outdated |= side.outdated
                said = Note("side", name)
                self.findings += [replace(f, notes=(said, *f.notes)) for f in side.crashes]
                if side.retreat:
                    self._notes.append(Note("after a crash", f"{name} ran {side.retreat}"))

    def _generate(
        self, side: WorkerSide, name: str, requests: list[Request]
    ) -> tuple[list[Answer], Noise]:
        self.stage(f"compare: {name} generates")
        answers = side.generate(requests)
        noise = measure_noise(side, requests, answers)
        if drafted := sum(answer.output.drafted for answer in answers):
            accepted = sum(answer.output.accepted for answer in answers)
            self._notes.append(Note("acceptance", f"{name}: {accepted} of {drafted} drafts"))
        return answers, noise

    def _sample(self, side: WorkerSide, name: str) -> None:
        work = self.workload
        if "temperature" in side.capabilities.unsupported:
            self._notes.append(Note("sampled", f"{name}: not tested, as it runs greedy only"))
        elif work.samples:
            self.stage(f"compare: {name} samples")
            prompts = [work.prompts[n % len(work.prompts)] for n in range(work.samples)]
            requests = self._requests(Params(temperature=1.0, logprobs=TOP), prompts)
            for n, request in enumerate(requests):
                seed = (work.seed * work.samples + n + 1) % 2**31
                requests[n] = replace(request, params=replace(request.params, seed=seed))
            sampled = judge_samples(name, side.generate(requests), side.capabilities.lossy)
            self._notes.append(sampled.note)
            self.findings += filter(None, [sampled.finding])

    def _fit_prompts(self, engine: Engine, side: WorkerSide) -> None:
        work, size = self.workload, side.capabilities.vocab_size
        if not work.prompts:
            self.workload = replace(
                work, prompts=tuple(random_prompts(work.count, size, work.seed))
            )
        for number, prompt in enumerate(work.prompts, 1):
            if max(prompt) >= size and not engine.url:
                raise UsageError(
                    f"prompt {number} has the token {max(prompt)}, "
                    f"and {engine.spec.name}'s model has only {size} tokens"
                )

    def _requests(self, params: Params, prompts: Sequence[Tokens]) -> list[Request]:
        return [Request(prompt, self.workload.max_tokens, params) for prompt in prompts]


def _unlike_drafters(drafting: dict[str, object], second: Engine, theirs: WorkerSide) -> str:
    """The known differences between two drafters, unless one is the reference and takes them on."""
    others = theirs.capabilities.reference_settings
    if second.is_reference or drafting == others:
        return ""
    return ", ".join(sorted(n for n in drafting | others if drafting.get(n) != others.get(n)))


def _account(tally: Tally, noise: Noise, unlike: str) -> list[Note]:
    sizes = {
        rule: [d.size or 0.0 for d in tally.differences if d.rule == rule]
        for rule in ("other-token", "other-logprob", "other-draft")
    }
    ties = {rule: sum(size <= noise.usual for size in some) for rule, some in sizes.items()}
    tokens = f"{len(sizes['other-token'])} of {tally.positions} differ"
    drafts = f"{len(sizes['other-draft'])} of {tally.drafts} differ"
    drafts += f", {ties['other-draft']} at a near tie; acceptance compared in {tally.rounds} rounds"
    if not tally.drafts:
        drafts = "not compared: one side shows none"
    if unlike:
        drafts = f"not compared: the drafters differ by design, in {unlike}"
    most = max(sizes["other-logprob"], default=None)
    return [
        Note("tokens", f"{tokens}, {ties['other-token']} at a near tie"),
        Note("logprobs", "not compared" if most is None else f"differ by {most:.2g} at most"),
        Note("drafts", drafts),
        Note("noise", f"measured {noise.measured:.2g}; up to {noise.usual:.2g} counts as equal"),
    ]


def _result(tally: Tally, judged: Judged, asked: int) -> CheckResult:
    doubts = list(judged.doubts)
    if 2 * tally.positions < asked:
        doubts.append(f"only {tally.positions} of {asked} positions could be compared")
    verdict: Verdict = "inconclusive" if doubts else "pass"
    return CheckResult("compare", verdict, "; ".join(doubts) or None, tally.positions)
