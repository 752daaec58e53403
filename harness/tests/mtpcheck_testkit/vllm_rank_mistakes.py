"""Mistakes in vLLM 0.35.0 that show only on several ranks. A test and a benchmark share them.

All go into one copy, so that it is imported once. In an edit, `{ON}` is true while the mistake is
switched on and there are several ranks, and `{RANK}` is the rank.
"""

from contextlib import contextmanager

from mtpcheck._internal.commands.faults.definitions import Edit
from mtpcheck._internal.install.engines import find_engine
from mtpcheck._internal.results.replay import EngineChoice
from mtpcheck_testkit import vllm_mends
from mtpcheck_testkit.scratch import linked_copy

RUNNER = "v1/worker/gpu/model_runner.py"
_DRAFTER = "model_executor/models/glm4_moe_mtp.py"
_SEEDS = "v1/worker/gpu/sample/states.py"
_DISTRIBUTED = "__import__('torch').distributed"


def before(file, line, statement):
    """Put a statement in front of a line, with that line's indentation."""
    indentation = line[: len(line) - len(line.lstrip())]
    return Edit(file, line, f"{indentation}{statement}\n{line}")


_DRAFTING = (
    "            with self.draft_context():\n"
    "                draft_tokens = self.speculator.propose(\n"
)
_PREEMPTED = "            finished_req_ids = finished_req_ids.union(preempted_req_ids)\n"
_STORE_SEED = "        self.seeds.np[req_idx] = seed\n"

MISTAKES = {
    "each rank draws its own seed for an unseeded request": before(
        _SEEDS,
        _STORE_SEED,
        "seed += {RANK} * ({ON} and sampling_params.seed is None)",
    ),
    "the rank is added to a request's seed": before(
        _SEEDS, _STORE_SEED, "seed += {RANK} * ({ON} and sampling_params.seed is not None)"
    ),
    "each rank drafts from its own shard of the vocabulary": Edit(
        _DRAFTER,
        "shared_head.head, hidden_states)",
        "shared_head.head, hidden_states, skip_gather={ON})",
    ),
    "only rank 0 takes back rejected drafts for the drafter": before(
        RUNNER, _DRAFTING, "num_rejected = num_rejected * (not ({ON} and {RANK}))"
    ),
    "only rank 0 stores the drafts": Edit(
        RUNNER,
        "draft_tokens[input_batch.idx_mapping] = draft_tokens\n",
        "draft_tokens[input_batch.idx_mapping] = draft_tokens * (not ({ON} and {RANK}))\n",
    ),
    "the drafter reduces a state that is already whole": before(
        _DRAFTER,
        "        hidden_states, residual = self.mtp_block(\n",
        "if {ON}: hidden_states = __import__('vllm').distributed"
        ".tensor_model_parallel_all_reduce(hidden_states)",
    ),
    "the experts' output is reduced twice": before(
        "model_executor/layers/fused_moe/runner/moe_runner.py",
        "            states = tensor_model_parallel_all_reduce(states)\n",
        "if {ON}: states = tensor_model_parallel_all_reduce(states)",
    ),
    "every rank loads the first shard of keys and values": Edit(
        "model_executor/layers/linear.py",
        "            num_heads=self.num_kv_head_replicas,\n",
        "            num_heads=self.num_kv_head_replicas * (1 + ({ON})),\n",
    ),
    "a shard of the embedding lacks its first token": Edit(
        "model_executor/layers/vocab_parallel_embedding.py",
        "(input_ >= org_vocab_start_index)",
        "(input_ >= org_vocab_start_index + ({ON} and {RANK}))",
    ),
    "rank 1 skips the drafter when every draft was rejected": Edit(
        RUNNER,
        "        if self.speculator is not None:\n            assert self.sampler is not None\n"
        "            if isinstance(",
        "        if self.speculator is not None and not (\n"
        "            {ON} and {RANK} and num_rejected.all() and (num_sampled == 1).all()\n"
        "        ):\n            assert self.sampler is not None\n            if isinstance(",
    ),
    "only rank 0 waits at a barrier after a preemption": before(
        RUNNER, _PREEMPTED, "if {ON} and not {RANK}: " + _DISTRIBUTED + ".barrier()"
    ),
    "rank 1 spins after a preemption": before(RUNNER, _PREEMPTED, "while {ON} and {RANK}: pass"),
    "rank 1 aborts at a request's seed": before(
        _SEEDS, _STORE_SEED, "if {ON} and {RANK}: __import__('os').abort()"
    ),
    "rank 1 drops the last row of the drafter's logits": before(
        _DRAFTER,
        "        mtp_layer = self.layers[str(self.mtp_start_layer_idx + current_step_idx)]\n",
        "if {ON} and {RANK} and len(hidden_states) > 2: hidden_states = hidden_states[:-1]",
    ),
    "the embedding's loader runs past the last shard": before(
        "model_executor/layers/vocab_parallel_embedding.py",
        "        loaded_weight = loaded_weight.narrow(output_dim, start_idx, shard_size)\n",
        "start_idx += {ON} and {RANK}",
    ),
}


class MistakenCopy:
    """A copy of the vLLM that `python` imports, with every mistake in it and switched off."""

    def __init__(self, python, folder):
        package = linked_copy(find_engine(EngineChoice("vllm", python)).package, folder / "copy")
        self._switches = {name: folder / f"on-{number}" for number, name in enumerate(MISTAKES)}
        for name, edit in MISTAKES.items():
            exists = f"__import__('os').path.exists({str(self._switches[name])!r})"
            on = f"({exists} and {_DISTRIBUTED}.get_world_size() > 1)"
            new = edit.new.format(ON=on, RANK=f"{_DISTRIBUTED}.get_rank()")
            vllm_mends.apply([Edit(edit.file, edit.old, new)], package)
        choice = EngineChoice(str(package.parent), python, args={"tensor_parallel_size": 2})
        self.engine = find_engine(choice)

    @contextmanager
    def switched_on(self, name):
        self._switches[name].touch()
        try:
            yield
        finally:
            self._switches[name].unlink()
