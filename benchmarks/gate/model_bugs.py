"""Measures whether `--since`, with no `--model`, is red for bugs that vLLM's default model lacks.

Each bug must give a new error that names the model which has it. Exits with 1 if one does not.
"""

import sys
import tempfile
from pathlib import Path

from checkouts import BASE, Checkout, parse_bug_options, print_header, print_row, run_options

MODELS = "model_executor/models"
NEW_TARGET = """from .mimo import MiMoForCausalLM


class AcmeForCausalLM(MiMoForCausalLM):
    pass
"""
NEW_DRAFTER = """from .mimo_mtp import MiMoMTP


class AcmeMTP(MiMoMTP):
    def forward(self, input_ids, positions, hidden_states, *args, **kwargs):
        return super().forward(input_ids, positions, hidden_states.flip(0), *args, **kwargs)
"""
NEW_DRAFTER_CONFIG = """        if hf_config.model_type == "acme":
            hf_config.model_type = "mimo_mtp"
            hf_config.update(
                {"num_hidden_layers": 0, "n_predict": 1, "architectures": ["AcmeMTPModel"]}
            )
"""


def edit(file, old, new):
    text = file.read_text()
    assert old in text, f"{file} lacks {old!r}"
    file.write_text(text.replace(old, new, 1))


def forget_accepted_drafts(package):
    """The recurrent state goes on from the first token of a step, however many were accepted."""
    rest = ",\n                    self.num_accepted_tokens_gpu,"
    file = package / "v1/worker/gpu/model_states/mamba_hybrid.py"
    edit(file, f"    num_sampled{rest}", f"    num_sampled.clamp(max=1){rest}")


def shift_auxiliary_states(package):
    """EAGLE3 gives each token the states of its neighbour."""
    file = package / MODELS / "llama_eagle3.py"
    edit(file, "self.model.fc(hidden_states)", "self.model.fc(hidden_states.roll(1, 0))")


def swap_rows_of_ngrams(package):
    """The n-gram drafter takes a request's place in the batch for its row."""
    old = "idx_mapping = input_batch.idx_mapping"
    edit(package / "v1/worker/gpu/spec_decode/ngram/speculator.py", old, f"{old}.flip(0)")


def add_an_architecture(package):
    """The change registers a new model, whose drafter reads the hidden states in reverse."""
    (package / MODELS / "acme.py").write_text(NEW_TARGET)
    (package / MODELS / "acme_mtp.py").write_text(NEW_DRAFTER)
    for table, entry in (
        ("_TEXT_GENERATION_MODELS", '"AcmeForCausalLM": ("acme", "AcmeForCausalLM")'),
        ("_SPECULATIVE_DECODING_MODELS", '"AcmeMTPModel": ("acme_mtp", "AcmeMTP")'),
    ):
        edit(package / MODELS / "registry.py", f"{table} = {{\n", f"{table} = {{\n    {entry},\n")
    old = '        if hf_config.architectures[0] == "MiMoForCausalLM":\n'
    edit(package / "config/speculative.py", old, NEW_DRAFTER_CONFIG + old)


#: Each bug, and the model that must show it.
BUGS = {
    "state-rollback": (forget_accepted_drafts, "tiny:Qwen3NextForCausalLM"),
    "eagle3": (shift_auxiliary_states, "tiny:LlamaForCausalLM method=eagle3"),
    "ngram": (swap_rows_of_ngrams, "tiny:LlamaForCausalLM method=ngram"),
    "new-architecture": (add_an_architecture, "tiny:AcmeForCausalLM"),
}


def main():
    args = parse_bug_options(__doc__, BUGS, profile="ci")
    missed = 0
    with tempfile.TemporaryDirectory() as scratch:
        checkout = Checkout("vllm", args.keep or Path(scratch))
        print_header("Bug", "Exit status", "New errors", "Changed lines that ran", "Seconds")
        for name in args.bugs or BUGS:
            plant, model = BUGS[name]
            checkout.reset()
            plant(checkout.root / "vllm")
            done = checkout.run(name, "--since", BASE, *run_options(args))
            errors = done.run.errors if done.run else []
            shown = "; ".join(f"{error.rule} on {', '.join(error.models)}" for error in errors)
            print_row(name, done.status, shown, done.lines_reached(), round(done.seconds))
            missed += not any(model in error.models for error in errors)
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
