"""Measures the reference engine's tokens per second on a CPU, relative to a peer in the same run.

Exits with 1 if a target is missed.
"""

import argparse
import math
import random
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, ContinuousBatchingConfig, GenerationConfig
from transformers.utils import logging

from mtpref import LLM, SamplingParams
from mtpref.models._tiny import tiny_config, write_checkpoint

CHECKPOINTS = {"tiny": {}, "deep": {"layers": 16, "hidden_size": 384}}
CLEANUP = ExitStack()


def greedy(max_tokens):
    return SamplingParams(temperature=0, max_tokens=max_tokens, ignore_eos=True)


def mixed_requests(count=32):
    """Returns (prompt, output length) pairs, with both lengths log-uniform from 8 to 256 tokens."""
    rng = random.Random(0)

    def length():
        return round(math.exp(rng.uniform(math.log(8), math.log(256))))

    return [(rng.choices(range(3, 256), k=length()), length()) for _ in range(count)]


def with_mtpref(folder, requests, drafts):
    # Without the prefix cache, so that a repeat does all the work again.
    llm = LLM(folder, num_speculative_tokens=drafts, enable_prefix_caching=False)
    prompts, params = [prompt for prompt, _ in requests], [greedy(n) for _, n in requests]
    return lambda: [output.token_ids for output in llm.generate(prompts, params)]


def with_transformers(folder, requests):
    """Returns a call that runs the requests as one left-padded batch, until the longest ends."""
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    model.generation_config.eos_token_id = None
    width = max(len(prompt) for prompt, _ in requests)
    ids = torch.tensor([[0] * (width - len(prompt)) + prompt for prompt, _ in requests])
    longest = max(n for _, n in requests)

    def run():
        out = model.generate(ids, attention_mask=ids != 0, max_new_tokens=longest, do_sample=False)
        return [row[width : width + n] for row, (_, n) in zip(out.tolist(), requests, strict=True)]

    return run


def with_continuous_batching(folder, requests):
    """Returns a call that serves the requests with the manager behind `generate_batch`.

    `generate_batch` itself gives all requests one length, which would waste most of its work. The
    manager is kept between repeats, as the reference engine is, and shares no prefixes either.
    """
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    manager = model.init_continuous_batching(
        generation_config=GenerationConfig(do_sample=False, eos_token_id=-1),
        continuous_batching_config=ContinuousBatchingConfig(
            num_blocks=512, page_size=16, max_batch_tokens=512, allow_block_sharing=False
        ),
    )
    manager.start()
    CLEANUP.callback(manager.stop)

    def run():
        names = [manager.add_request(prompt, max_new_tokens=n) for prompt, n in requests]
        results = [manager.get_result(timeout=600) for _ in names]
        tokens = {result.request_id: result.generated_tokens for result in results}
        return [tokens[name] for name in names]

    return run


def compare_speed(title, runs, target, repeats):
    """Times the runs in turns, and returns whether the last is `target` times as fast as the first.

    Every run must also give the same tokens as the first.
    """
    seconds, outputs = {name: [] for name in runs}, {}
    for _ in range(repeats):
        for name, run in runs.items():
            start = time.process_time()
            outputs[name] = run()
            seconds[name].append(time.process_time() - start)
    peer = next(iter(runs))
    tokens = sum(map(len, outputs[peer]))
    print(f"\n{title} ({tokens} tokens, median of {repeats})")
    for name in runs:
        median = statistics.median(seconds[name])
        ratio = statistics.median(seconds[peer]) / median
        same = sum(a == b for a, b in zip(outputs[name], outputs[peer], strict=True))
        print(
            f"  {name:22} {tokens / median:7.0f} tokens/s  {ratio:5.2f}x  "
            f"same tokens in {same} of {len(outputs[peer])} requests"
        )
    if batching := seconds.get("continuous batching"):
        for name in list(runs)[2:]:
            against = statistics.median(batching) / statistics.median(seconds[name])
            print(f"  {name:22} {against:5.2f}x continuous batching")
    met = ratio >= target and all(output == outputs[peer] for output in outputs.values())
    print(f"  target {target}x with the same tokens: {'met' if met else 'MISSED'}", flush=True)
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    # One thread, timed in CPU seconds: on a small machine, any other job would decide the result.
    torch.set_num_threads(1)
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    print(f"torch {torch.__version__}, one thread, float32")
    met = []
    with tempfile.TemporaryDirectory() as scratch, CLEANUP:
        folders = {name: Path(scratch, name) for name in CHECKPOINTS}
        for name, folder in folders.items():
            write_checkpoint(folder, tiny_config("glm4_moe", **CHECKPOINTS[name]))
            requests = mixed_requests()
            runs = {
                "transformers generate": with_transformers(folder, requests),
                "continuous batching": with_continuous_batching(folder, requests),
                "mtpref, no drafts": with_mtpref(folder, requests, 0),
                "mtpref, 2 drafts": with_mtpref(folder, requests, 2),
            }
            met.append(
                compare_speed(f"32 mixed requests, {name} checkpoint", runs, 3, args.repeats)
            )
        one_request = [(list(range(10, 42)), 192)]
        runs = {
            "mtpref, no drafts": with_mtpref(folders["deep"], one_request, 0),
            "mtpref, 2 drafts": with_mtpref(folders["deep"], one_request, 2),
            "mtpref, 3 drafts": with_mtpref(folders["deep"], one_request, 3),
        }
        met.append(compare_speed("one request, deep checkpoint", runs, 1.5, args.repeats))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
