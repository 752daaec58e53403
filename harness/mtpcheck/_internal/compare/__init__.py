"""Runs two engines on the same prompts, and decides whether rounding explains their differences.

Start with `comparison`, which takes the engines through these steps:

    prompts       reads the user's prompts, or draws random ones
    generation    what a comparison needs of an engine; `worker_generator` provides it
    noise         measures how far an engine's logprobs move between correct runs
    greedy        compares the greedy outputs, with `divergence` listing the differences of each
    judge         turns those differences into findings
    sampled       tests each engine's sampled tokens against its own logprobs
"""
