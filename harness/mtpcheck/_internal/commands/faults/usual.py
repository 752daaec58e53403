"""The test that engines usually have, as a yardstick: greedy text with and without speculation."""

from dataclasses import asdict
from random import Random

from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.install.worker_process import RefusedError, WorkerLostError
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Request, Settings

_PROMPTS = 10
_MUST_MATCH = 0.8


def usual_test_fails(pool: WorkerPool) -> bool:
    """Fixed prompts under the engine's default features. A crash fails it too."""
    random = Random(0)
    prompts = [
        tuple(random.choices(range(3, 120), k=random.randint(5, 20))) for _ in range(_PROMPTS)
    ]
    requests = tuple(Request(prompt, max_tokens=32) for prompt in prompts)
    texts = []
    for drafts in (0, 2):
        settings = Settings(drafts, prefix_cache=True, reorder=True, max_seqs=_PROMPTS)
        try:
            served = pool.ask(
                "decoding", "generate", {"scenario": asdict(DecodingScenario(settings, requests))}
            ).value
        except (RefusedError, WorkerLostError):
            return True
        if "crash" in served:
            return True
        texts.append([answer["output"]["tokens"] for answer in served["answers"]])
    return sum(a == b for a, b in zip(*texts, strict=True)) < _MUST_MATCH * _PROMPTS
