"""The test that engines usually have: greedy outputs must match with and without speculation.

Reports call it "the usual test", and show which faults it catches beside those the checks catch.
"""

from dataclasses import asdict
from random import Random

from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.install.worker_process import RefusedError, WorkerLostError
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Request, Settings

_PROMPTS = 10
_SHARE_THAT_MUST_MATCH = 0.8


def greedy_match_fails(pool: WorkerPool) -> bool:
    """Run the test on fixed prompts, with the engine's default features. A crash fails it too."""
    random = Random(0)
    prompts = [
        tuple(random.choices(range(3, 120), k=random.randint(5, 20))) for _ in range(_PROMPTS)
    ]
    requests = tuple(Request(prompt, max_tokens=32) for prompt in prompts)
    outputs = []
    for drafts in (0, 2):
        settings = Settings(drafts, prefix_cache=True, reorder=True, max_seqs=_PROMPTS)
        try:
            reply = pool.ask(
                "decoding", "generate", {"scenario": asdict(DecodingScenario(settings, requests))}
            ).value
        except (RefusedError, WorkerLostError):
            return True
        if "crash" in reply:
            return True
        outputs.append([answer["output"]["tokens"] for answer in reply["answers"]])
    return sum(a == b for a, b in zip(*outputs, strict=True)) < _SHARE_THAT_MUST_MATCH * _PROMPTS
