"""How often each pair of toy models shows each known kind of bias, in the `ci` profile's rounds.

    python benchmarks/laws/sampling_power.py [--runs N] [--only MISTAKE]

The `sampling` law judges a sampler in NumPy that has one mistake at a time. No engine runs.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "harness/tests"))

from mtpcheck._internal.scenarios.sampling import SamplingScenario
from mtpcheck._internal.scenarios.sampling_capabilities import SamplingCapabilities
from mtpcheck._internal.search.plans.sampling import planned_sampling
from mtpcheck._internal.worker.laws.sampling.law import SamplingLaw
from mtpcheck_testkit.numpy_sampler import MISTAKES, NumpySampler

#: Like vLLM, which has the fewest rounds of any engine.
CAPABILITIES = SamplingCapabilities(variants=("sampled drafts",), effort=0.3)


def first_of_each_pair() -> dict[str, SamplingScenario]:
    scenarios: dict[str, SamplingScenario] = {}
    for scenario in planned_sampling(CAPABILITIES, strength=2, seed=0):
        if scenario.variant:
            scenarios.setdefault(scenario.pair, replace(scenario, variant=""))
    return scenarios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100, help="seeds for each cell of the table")
    parser.add_argument("--only", choices=MISTAKES, metavar="MISTAKE")
    args = parser.parse_args()
    scenarios = first_of_each_pair()
    print("| Mistake |", " | ".join(scenarios), "|")
    for mistake in [args.only] if args.only else [None, *MISTAKES]:
        law = SamplingLaw(NumpySampler(mistake))
        alarms = [
            sum(bool(law.judge(replace(scenario, model=n)).findings) for n in range(args.runs))
            for scenario in scenarios.values()
        ]
        print(f"| {mistake or 'none'} |", " | ".join(map(str, alarms)), "|", flush=True)


if __name__ == "__main__":
    main()
