"""Tests that an engine works on this machine at all, before a night looks for bugs in it.

With a broken driver, a full GPU or imprecise arithmetic, nearly every scenario fails, and each
failure looks like a bug. The self-test is one batch of greedy requests with speculation switched
off. A bug in code that speculation shares can fail it too, and that must stay a finding. So a
failure is put down to the machine only if it is for lack of a resource, or if it shows on the GPU
and not on the CPU.
"""

from dataclasses import asdict, replace

from mtpcheck._internal.commands.budget import OUT_OF_TIME
from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.install.worker_process import RefusedError, WorkerLostError
from mtpcheck._internal.results.judgement import Judgement
from mtpcheck._internal.results.kernel_faults import is_kernel_fault
from mtpcheck._internal.results.model import CRASHES, LAWS, Finding
from mtpcheck._internal.results.records import from_json
from mtpcheck._internal.scenarios.capabilities import DecodingCapabilities
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Request, Settings
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.search.plans.prompts import make_prompt
from mtpcheck._internal.search.witnesses import LOSSES, Witness

#: What a faulty machine can cause. Any other finding is the engine's, and `decoding` reports it.
_RULES = (*CRASHES, "stalled", "wrong-token", "wrong-logprob")
_LACK_OF_RESOURCES = (
    "MemoryError", "OutOfMemoryError", "OSError", "FileNotFoundError", "PermissionError",
    "ModuleNotFoundError",
)  # fmt: skip
_PROMPT_LENGTHS = (3, 21, 9)
_NEW_TOKENS = 6


def checks_that_need_it(device: str | None) -> tuple[str, ...]:
    """On a CPU, `batch` and `metadata` do not depend on the engine's generating tokens."""
    return ("decoding", "sampling", "compare") if device == "cpu" else (*LAWS, "compare")


def self_test(pool: WorkerPool, on_cpu: WorkerPool | None) -> Witness | None:
    """Return a failure that is the machine's. Raises RefusedError if the test cannot run.

    If `pool` runs on a GPU, `on_cpu` has the same engine on the CPU. It starts only if need be.
    """
    failure = _first_failure(pool)
    if failure is None or _lacks_a_resource(failure.finding):
        return failure
    try:
        return failure if on_cpu and not _first_failure(on_cpu) else None
    except RefusedError as error:
        if OUT_OF_TIME in str(error):
            raise
        return failure


def reason_of(failure: Finding, replay: str) -> str:
    """Say why the checks that need the self-test did not run."""
    place = f" at {failure.path}:{failure.line}" if failure.path else ""
    message = " ".join(failure.message.split()).removesuffix(".")
    return (
        f"the self-test failed, with speculation off: {failure.rule}{place}: {message}. "
        f"Its scenario is in {replay}, and --no-self-test runs the checks all the same"
    )


def _first_failure(pool: WorkerPool) -> Witness | None:
    capabilities = pool.describe("decoding").capabilities.decoding
    if capabilities.always_speculates:  # A failure could then be a bug in speculation.
        raise RefusedError("the engine cannot switch speculation off")
    scenario = _plain_scenario(capabilities)
    request = {"law": "decoding", "scenario": asdict(scenario)}
    try:  # It gets the time of a start-up, as the first steps on a GPU compile kernels.
        reply = pool.ask("decoding", "judge", request, slow=True)
    except WorkerLostError as error:
        return Witness(pool.finding_of_loss("decoding", error), scenario)
    failures = filter(_fails_the_test, from_json(Judgement, reply.value).findings)
    return next((Witness(finding, scenario) for finding in failures), None)


def _plain_scenario(capabilities: DecodingCapabilities) -> DecodingScenario:
    params = Params(logprobs=2, ignore_eos=not capabilities.cannot_ignore_eos)
    requests = tuple(
        Request(make_prompt(capabilities, number, length), _NEW_TOKENS, params)
        for number, length in enumerate(_PROMPT_LENGTHS)
    )
    fitted = capabilities.fit(DecodingScenario(Settings(), requests))
    return replace(fitted, settings=replace(fitted.settings, drafts=0))


def _fails_the_test(finding: Finding) -> bool:
    return finding.severity == "error" and finding.rule in _RULES and not is_kernel_fault(finding)


def _lacks_a_resource(finding: Finding) -> bool:
    """Say whether the worker was lost, or an exception names memory, a file or a package."""
    exception = finding.subject.partition(" ")[0]
    return finding.rule in LOSSES or (finding.rule == "crash" and exception in _LACK_OF_RESOURCES)
