"""The whole engine on the Triton kernels and, on a GPU, with CUDA graphs."""

import os
from importlib.util import find_spec

import pytest
import torch

from mtpref import LLM
from mtpref_testkit.judging import Tally, check_schedule, worst_logprob_error
from mtpref_testkit.schedules import EVERY_FEATURE
from mtpref_testkit.subjects import Subject, all_subjects

SCHEDULES_ON_GPU = int(os.environ.get("MTPREF_GPU_SCHEDULES", "36"))


@pytest.fixture(scope="module")
def subjects(tmp_path_factory):
    if find_spec("safetensors") is None:
        return [Subject.builtin()]
    return all_subjects(tmp_path_factory.mktemp("subjects"))


def test_schedules_equal_the_oracle(device, subjects):
    # The interpreter takes a second for a step, so its schedules are few and short.
    seeds, sizes = range(SCHEDULES_ON_GPU), {}
    if device == "cpu":
        seeds, sizes = range(6), {"max_requests": 3, "max_tokens": 6}
    tally = Tally()
    for seed in seeds:
        print("schedule", seed)
        check_schedule(seed, subjects, tally, sizes=sizes, device=device, kernels="triton")
    for event in (
        "greedy tokens",
        "sampled tokens",
        "accepted drafts",
        "rejected drafts",
        "logprobs",
    ):
        assert tally.counts[event], event


def test_each_precision_stays_near_the_oracle(device, dtype):
    llm = LLM(device=device, dtype=dtype, kernels="triton")
    error = worst_logprob_error(llm, Subject.builtin().oracle(), max_tokens=6)
    assert error < {"float32": 1e-5, "float16": 0.02, "bfloat16": 0.15}[dtype]


@pytest.mark.parametrize("kernels", ["triton", "torch"])
@pytest.mark.parametrize("async_scheduling", [False, True])
def test_graphs_give_what_eager_steps_give(gpu, kernels, async_scheduling):
    prompts = [[3 + row] * (1 + 5 * row) for row in range(5)]
    tokens = []
    for graphs in (False, True):
        llm = LLM(device=gpu, kernels=kernels, graphs=graphs, async_scheduling=async_scheduling)
        tokens.append([output.token_ids for output in llm.generate(prompts, EVERY_FEATURE)])
        assert bool(llm._runner.graphs.replays) == graphs
    assert tokens[0] == tokens[1]


@pytest.mark.parametrize("graphs", [False, True])
def test_a_decode_step_waits_only_to_read_its_output(gpu, graphs):
    llm = LLM(device=gpu, graphs=graphs, enable_prefix_caching=False)
    prompts = [[5, 17, 3], [9] * 20, [4]]
    llm.generate(prompts, EVERY_FEATURE)  # Compiling and capturing do wait, once.
    for index, prompt in enumerate(prompts):
        llm.add_request(str(index), prompt, EVERY_FEATURE)
    llm.step()
    for _ in range(10):
        torch.cuda.set_sync_debug_mode("error")
        try:
            launched = llm._runner.launch(llm._scheduler.schedule())
        finally:
            torch.cuda.set_sync_debug_mode("default")
        steps, _ = llm._scheduler.update(launched.plan, launched.read()[0])
        assert [step.is_decode for step in steps] == [True] * 3
