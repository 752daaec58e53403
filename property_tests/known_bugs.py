"""The real engines' own bugs, which docs/findings.md describes, and how a property gets past each.

A finding that leaves the rest of a scenario to be judged is ignored by its name. For any other bug,
the features that it needs are left out. `test_known_bugs.py` expects each of these files to fail,
so an entry cannot outlive its bug.
"""

from typing import NamedTuple

PENALTIES = ("repetition_penalty", "presence_penalty", "frequency_penalty")


class KnownBug(NamedTuple):
    law: str
    #: Its replay file in the engine's folder under docs/findings, or a scenario file in this one.
    file: str
    #: The name of the finding that this file shows.
    finding: str
    ignore: tuple[str, ...] = ()
    without: tuple[str, ...] = ()


def ignoring(law, file, finding, *others):
    return KnownBug(law, file, finding, ignore=(finding, *others))


def avoiding(law, file, finding, *features):
    return KnownBug(law, file, finding, without=features)


KNOWN_BUGS = {
    "vllm": [
        ignoring(
            "batch", "allowed_tokens_swap.json", "wrong-owner: allowed_token_ids_mask_cpu_tensor"
        ),
        ignoring(
            "batch", "allowed_tokens_leftover.json", "leftover: allowed_token_ids_mask_cpu_tensor"
        ),
        avoiding("metadata", "sink_seq_lens.json", "shared-write: seq_lens", "static-sink"),
        ignoring("decoding", "padding_counted.json", "wrong-count: placeholders"),
        avoiding("decoding", "padding_accepted.json", "wrong-token", "sampled_drafts"),
        avoiding("decoding", "padded_prompt_logprobs.json", "wrong-logprob", "prompt_logprobs"),
        avoiding("decoding", "token_logprobs.json", "wrong-logprob", "token_logprobs"),
        avoiding("decoding", "tokens_after_stop_string.json", "wrong-end", "stop_string"),
    ],
    "fastdeploy": [
        avoiding("batch", "recovery-named-tuple.json", "crash", "recovery after a reorder"),
        ignoring(
            "batch",
            "swap-states.json",
            "wrong-owner: logits_processors_args",
            "wrong-owner: max_reply_lens",
            "wrong-owner: req_ids",
            "unmoved-field: entropy_list",
        ),
        ignoring("decoding", "idle_steps_counted.toml", "wrong-count: num_drafted"),
        avoiding("decoding", "draft-logprobs-crash.json", "crash", "draft_logprobs"),
        avoiding("decoding", "reorder-with-logprobs.json", "crash", "reorder"),
        avoiding("decoding", "history-after-preemption.json", "wrong-token", "preemption"),
        avoiding("decoding", "chunk-end.json", "wrong-draft", "chunk"),
        avoiding("decoding", "prefix-without-drafter.json", "wrong-draft", "prefix_cache"),
        avoiding("decoding", "logit-bias-rows.json", "wrong-token", "logit_bias"),
        avoiding("decoding", "stop-before-min-tokens.json", "wrong-end", "min_tokens"),
        avoiding(
            "decoding", "logprobs-after-penalties.json", "wrong-logprob", "temperature", *PENALTIES
        ),
        ignoring(
            "sampling",
            "too-many-threads.json",
            "invalid-launch: in token_penalty_multi_scores_kernel",
        ),
        avoiding("sampling", "min-p.json", "impossible-token", "min_p"),
        avoiding("sampling", "logit-bias.json", "biased", "logit_bias"),
        avoiding("sampling", "top-p-truncated.json", "biased", "top_p"),
        avoiding("sampling", "penalty-misses-drafts.json", "impossible-token", *PENALTIES),
    ],
}


def ignored(engine, law):
    """The findings that a property of this law lets pass on this engine."""
    return [name for bug in _bugs(engine, law) for name in bug.ignore]


def avoided(engine, law):
    """The features that a property of this law leaves out on this engine."""
    return [name for bug in _bugs(engine, law) for name in bug.without]


def _bugs(engine, law):
    return [bug for bug in KNOWN_BUGS.get(engine.name, ()) if bug.law == law]
