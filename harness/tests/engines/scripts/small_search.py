"""Run mtpcheck's command line with a `decoding` search of a few scenarios.

A whole search of a real engine takes minutes. This one keeps the planned scenarios that mix drafts
with draft logprobs, and those with stop sequences. It draws none. All else is the product's own.
"""

from dataclasses import replace

from hypothesis import strategies as st

from mtpcheck._internal.cli.main import main
from mtpcheck._internal.search import law_run, profiles
from mtpcheck._internal.search.plans.registry import plan_law


def small_plan(law, capabilities, strength, seed):
    decoding = capabilities.decoding
    others = dict.fromkeys(decoding.features.keys() - {"drafts", "draft_logprobs"}, "left out")
    narrowed = replace(
        capabilities, decoding=replace(decoding, unsupported=decoding.unsupported | others)
    )
    mixing = plan_law(law, narrowed, strength, seed)
    mixes = mixing.planned[: len(list(mixing.features.covering_mixes(seed)))]
    stopping = [
        scenario
        for scenario in mixing.planned
        if sum(request.stop == "sequence" for request in scenario.requests) > 1
    ]
    planned = [*mixes, stopping[0]]
    profiles.MIN_CASES[law] = len(planned)
    return replace(mixing, planned=planned, strategy=st.just(planned[0]))


if __name__ == "__main__":
    law_run.plan_law = small_plan
    raise SystemExit(main())
