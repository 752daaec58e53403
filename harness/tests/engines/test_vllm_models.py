"""`decoding` passes on vLLM's other kinds of model and draft method, and catches a bug in each.

The tests use 0.35.0 if it is set up. Otherwise they use 0.29.0, and skip what that cannot run.
"""

import json
import os
import re
import subprocess
from dataclasses import asdict, dataclass, field
from pathlib import Path

import pytest

import mtpcheck
from mtpcheck._internal.cli.main import main
from mtpcheck._internal.commands.faults.definitions import Edit
from mtpcheck._internal.install import environments
from mtpcheck._internal.install.engines import find_engine
from mtpcheck._internal.results.replay import EngineChoice
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Request, Settings
from mtpcheck._internal.scenarios.params import Params
from mtpcheck_testkit import vllm_mends
from mtpcheck_testkit.scratch import linked_copy

pytestmark = pytest.mark.engine

NEEDS_NEWEST = "not run: it needs `mtpcheck setup vllm@0.35.0`"
PREFIX = tuple(range(40, 74))
MANY_FEATURES = DecodingScenario(
    Settings(drafts=3, graph_padding=True, chunk=17, prefix_cache=True, poison=True),
    (
        Request(PREFIX, 5, Params(logprobs=1)),
        Request(PREFIX[:3], 8, accept=(3, 0, 1)),
        Request((*PREFIX, 9), 3, arrival=4),
    ),
)
EAGER = DecodingScenario(
    Settings(drafts=3, poison=True),
    (Request((7, 8, 9, 7, 8), 6), Request(PREFIX[:3], 6, accept=(2, 0))),
)
EVERY_TOKEN = tuple(range(3, 255))
REPEATING = DecodingScenario(
    Settings(drafts=2), (Request(EVERY_TOKEN, 3), Request(EVERY_TOKEN[::-1], 3))
)
DUMMY_STEPS = DecodingScenario(
    Settings(drafts=1, dummy_steps=True), (Request(PREFIX[:3], 4, Params(logprobs=1)),)
)
AFTER_ANOTHER = DecodingScenario(
    Settings(drafts=1), (Request(PREFIX, 6), Request(PREFIX, 6, arrival=8))
)


@dataclass(frozen=True)
class Case:
    tiny: str
    scenario: DecodingScenario = EAGER
    args: dict = field(default_factory=dict)
    #: An edit in which `{ON}` is true only while the mistake is on, and the rule that it breaks.
    mistake: Edit | None = None
    rule: str = "wrong-draft"
    needs_newest: bool = False


def spec_decode(file, old, new):
    return Edit(f"v1/worker/gpu/spec_decode/{file}/speculator.py", old, new)


CASES = {
    "latent": Case(
        "DeepseekV3ForCausalLM",
        MANY_FEATURES,
        mistake=Edit(  # A prefill reads the context before it from one token too late.
            "model_executor/layers/attention/mla_attention.py",
            "scale=k_scale,\n                    seq_starts=chunk.starts,",
            "scale=k_scale, seq_starts=chunk.starts + ({ON}),",
        ),
        rule="wrong-logprob",
    ),
    "hybrid": Case(
        "Qwen3NextForCausalLM",
        MANY_FEATURES,
        mistake=Edit(  # The recurrent state forgets the drafts that were accepted.
            "v1/worker/gpu/model_states/mamba_hybrid.py",
            "    num_sampled,\n                    self.num_accepted_tokens_gpu,",
            "    num_sampled.clamp(max=1 if {ON} else 9), self.num_accepted_tokens_gpu,",
        ),
        rule="wrong-token",
    ),
    "hybrid with graphs and fewer blocks than rows": Case(
        "Qwen3NextForCausalLM",
        DecodingScenario(Settings(graph_padding=True, preemption=True), (Request((7, 8), 2),)),
    ),
    "dummy steps": Case(
        "Glm4MoeForCausalLM",
        DUMMY_STEPS,
        mistake=Edit(  # A dummy step writes to the KV slots of the step before it.
            "v1/worker/gpu/block_table.py",
            "        self.slot_mappings.fill_(PAD_SLOT_ID)\n        # NOTE",
            "        {ON} or self.slot_mappings.fill_(PAD_SLOT_ID)\n        # NOTE",
        ),
        rule="wrong-logprob",
    ),
    "sinks": Case(
        "PanguProMoEV2ForCausalLM",
        mistake=Edit(  # The builder lengthens the sequences that the drafter keeps.
            "model_executor/layers/attention/static_sink_attention.py",
            "            own = self.own_seq_lens[: len(common_attn_metadata.seq_lens)]\n",
            "            own = self.own_seq_lens[: len(common_attn_metadata.seq_lens)]\n"
            "            own = common_attn_metadata.seq_lens if {ON} else own\n",
        ),
        needs_newest=True,
    ),
    "eagle3": Case(
        "LlamaForCausalLM",
        args={"method": "eagle3"},
        mistake=Edit(  # The first auxiliary state of each token is that of its neighbour.
            "model_executor/models/llama_eagle3.py",
            "        return self.model.fc(hidden_states)",
            "        return self.model.fc(hidden_states.roll(int({ON}), 0))",
        ),
    ),
    "draft_model": Case(
        "LlamaForCausalLM",
        mistake=spec_decode(  # The draft model attends to rejected drafts.
            "standalone_ar",
            "- num_rejected[:num_reqs].int() + 2,",
            "- num_rejected[:num_reqs].int() * (not {ON}) + 2,",
        ),
        needs_newest=True,
    ),
    "ngram": Case(
        "LlamaForCausalLM",
        REPEATING,
        {"method": "ngram"},
        spec_decode(  # A request's place in the batch is taken for its row.
            "ngram",
            "        idx_mapping = input_batch.idx_mapping\n",
            "        idx_mapping = input_batch.idx_mapping\n"
            "        idx_mapping = idx_mapping.flip(0) if {ON} else idx_mapping\n",
        ),
        needs_newest=True,
    ),
    "loading": Case(
        "Glm4MoeForCausalLM",
        DecodingScenario(Settings(drafts=1), (Request((7, 8), 2),)),
        mistake=Edit(  # One expert's matrix is skipped. vLLM's own check lets that pass.
            "model_executor/models/glm4_moe_mtp.py",
            "        for name, loaded_weight in weights:\n",
            "        for name, loaded_weight in weights:\n"
            "            if {ON} and 'experts.1.up_proj' in name:\n"
            "                continue\n",
        ),
        rule="unloaded-weight",
    ),
    "suffix": Case("LlamaForCausalLM", AFTER_ANOTHER, {"method": "suffix"}, needs_newest=True),
    "suffix without other responses": Case(
        "LlamaForCausalLM",
        AFTER_ANOTHER,
        {"speculative_config": {"method": "suffix", "suffix_decoding_max_cached_requests": 0}},
        needs_newest=True,
    ),
    "several MTP layers": Case(
        "DeepseekV3ForCausalLM",
        args={"mtp_layers": 3},
        mistake=spec_decode(  # Rejected drafts stay in the later layers' caches.
            "multi_module_mtp",
            "            num_rejected,\n",
            "            num_rejected * (not {ON}),\n",
        ),
        needs_newest=True,
    ),
}
REFUSALS = {
    "misspelt": (
        Case("DeepseekV3ForCasualLM"),
        "registers no .* nearest are DeepseekV3ForCausalLM",
    ),
    "a drafter": (Case("Qwen3NextMTP"), "is a drafter.* nearest are Qwen3NextForCausalLM"),
    "unknown method": (
        Case("LlamaForCausalLM", args={"method": "egle3"}),
        "no draft method egle3. The nearest that run are eagle3, eagle",
    ),
    "a method without a tiny drafter": (
        Case("LlamaForCausalLM", args={"method": "dflash"}),
        "without speculative model. The nearest that run are ",
    ),
}


@pytest.fixture(scope="module")
def newest(vllm_python):
    """The interpreter of vLLM 0.35.0, or None if that is not set up."""
    is_set_up = Path(vllm_python).parents[1].with_name("vllm-0.35.0").exists()
    return environments.python_for("vllm@0.35.0") if is_set_up else None


@pytest.fixture(scope="module")
def outcome_of(newest, vllm_python, tmp_path_factory):
    """Run every case on one copy of vLLM, and give a function that returns a case's outcome."""
    folder, python = tmp_path_factory.mktemp("models"), str(newest or vllm_python)
    copy = linked_copy(find_engine(EngineChoice("vllm", python)).package, folder / "copy")
    if newest:
        mends = [*vllm_mends.IN_FRONT_OF_SHARED_LENGTHS.values(), *vllm_mends.SHARED_LENGTHS]
        vllm_mends.apply(mends, copy)
    cases = {}
    for name, case in (CASES | {name: case for name, (case, _) in REFUSALS.items()}).items():
        if case.needs_newest and not newest:
            continue
        if edit := case.mistake:
            switch = f"__import__('os').environ.get('MISTAKE') == {name!r}"
            vllm_mends.apply([Edit(edit.file, edit.old, edit.new.format(ON=switch))], copy)
        engine = find_engine(EngineChoice(str(copy.parent), python, f"tiny:{case.tiny}"))
        cases[name] = {
            "options": {
                "tiny": engine.tiny,
                "checkpoint": engine.checkpoint,
                "engine_args": case.args,
            },
            "scenario": asdict(case.scenario),
            "mistake": name if edit else "",
        }
    (folder / "cases.json").write_text(json.dumps(cases))
    env = os.environ | {
        "PYTHONPATH": f"{copy.parent}{os.pathsep}{Path(mtpcheck.__file__).parents[1]}",
        "OMP_NUM_THREADS": "1",
        "HF_HUB_OFFLINE": "1",
        "DO_NOT_TRACK": "1",
    }
    script = Path(__file__).with_name("scripts") / "vllm_tiny_models.py"
    done = subprocess.run(
        [python, script, folder], env=env, cwd=folder, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stderr[-4000:]

    def read(name):
        if name not in cases:
            pytest.skip(NEEDS_NEWEST)
        outcome = json.loads((folder / f"{name}.json").read_text())
        assert "error" not in outcome, outcome["error"]
        return outcome

    return read


@pytest.mark.parametrize("name", CASES)
def test_a_sound_engine_has_no_finding(outcome_of, name):
    assert outcome_of(name).get("findings") == [], outcome_of(name)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.mistake])
def test_a_mistake_is_caught(outcome_of, name):
    assert CASES[name].rule in outcome_of(name)["with the mistake"]


@pytest.mark.parametrize("name", ["latent", "hybrid"])
def test_chunks_prefix_hits_and_graphs_take_effect(outcome_of, newest, name):
    # 0.29.0 captures no graph of latent attention with drafts.
    wanted = {"chunked_prefill", "prefix_cache", *(["graph_padding"] if newest else [])}
    assert wanted <= set(outcome_of(name)["features"])


def test_drafts_from_other_requests_are_not_judged(outcome_of):
    assert outcome_of("suffix")["drafts judged"] == 0
    assert outcome_of("suffix without other responses")["drafts judged"] > 0


@pytest.mark.parametrize(("name", "ran"), [("eagle3", False), ("sinks", True)])
def test_the_result_says_whether_load_weights_ran(outcome_of, name, ran):
    text = outcome_of(name)["weights"]
    assert ("vLLM's own load_weights" in text, "load_weights did not run" in text) == (ran, not ran)


@pytest.mark.parametrize("name", REFUSALS)
def test_a_refusal_names_the_cause_and_the_nearest(outcome_of, name):
    assert re.search(REFUSALS[name][1], outcome_of(name)["refused"])


def test_a_replay_file_makes_its_tiny_model_again(newest, capsys):
    if not newest:
        pytest.skip(NEEDS_NEWEST)
    file = Path(__file__).parents[3] / "docs/findings/vllm/bailing_state.json"
    assert main(["replay", str(file)]) == 1
    assert "wrong-token" in capsys.readouterr().out
