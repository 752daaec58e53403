"""Runs the `ci` profile under many seeds, to count false alarms, missed faults and missed bias."""

import argparse
import tempfile
from pathlib import Path

from mtpcheck._internal.commands.faults.definitions import Edit, load_faults
from mtpcheck._internal.commands.faults.trial import open_injector
from mtpcheck._internal.results.model import LAWS, SOURCE_CHECKS

# Moves 0.02 of the mass from odd tokens to even ones, each in proportion. That is a total
# variation of exactly 0.02, spread as thinly as it can be.
BIASED = """

def _biased(probs: Tensor) -> Tensor:
    even = probs * (torch.arange(probs.shape[-1]) % 2 == 0)
    share = even.sum(-1, keepdim=True)
    shifted = even * (1 + 0.02 / share) + (probs - even) * (1 - 0.02 / (1 - share))
    return torch.where((share > 0.02) & (share < 0.98), shifted, probs)


def commit("""
BIAS = [
    Edit("engine/_verifier.py", "probabilities(adjusted, batch, shape),", "_biased(probabilities(adjusted, batch, shape)),"),  # noqa: E501
    Edit("engine/_verifier.py", "\n\ndef commit(", BIASED),
]  # fmt: skip


def sound(injector):
    """List the laws that do not pass on the unchanged engine."""
    verdicts = {law: injector.attempt(law).verdict for law in LAWS}
    return [f"{law}: {verdict}" for law, verdict in verdicts.items() if verdict != "pass"]


def faults(injector):
    """List the faults of the catalogue that no check catches."""
    missed = []
    for fault in load_faults():
        checks = sorted((*SOURCE_CHECKS, *LAWS), key=lambda check: check not in fault.expected)
        with injector.injected(fault.edits):
            if not any(injector.attempt(check).finding for check in checks):
                missed.append(fault.name)
    return missed


def bias(injector):
    """Report a miss unless the `sampling` law catches a sampler that is biased by 0.02."""
    with injector.injected(BIAS):
        finding = injector.attempt("sampling").finding
    return [] if finding and finding.rule == "biased" else ["missed"]


def main():
    trials = {trial.__name__: trial for trial in (sound, faults, bias)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", choices=trials)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("last", type=int, help="the last seed")
    args = parser.parse_args()
    seeds, right = range(args.first, args.last + 1), 0
    with tempfile.TemporaryDirectory() as scratch, open_injector(Path(scratch, "log")) as injector:
        for seed in seeds:
            injector.seed = seed
            wrong = trials[args.trial](injector)
            right += not wrong
            print(f"seed {seed}: {', '.join(wrong) or 'right'}", flush=True)
    print(f"{args.trial}: right in {right} of {len(seeds)} seeds")


if __name__ == "__main__":
    main()
