"""The engine against the oracle, on a seeded part of the generated schedules."""

from mtpref_testkit.judging import Tally, check_schedule

MUST_OCCUR = [
    "greedy tokens",
    "seeded requests",
    "logprobs",
    "draft logprobs",
    "drafts",
    "accepted drafts",
    "rejected drafts",
    "preemptions",
    "prefix hits",
    "prefill chunks",
    "aborts",
    "padded steps",
    "mixed steps",
    "stop inside an accepted run",
    "length inside an accepted run",
]


def test_engine_equals_oracle(subjects):
    tally = Tally()
    for seed in range(48):
        print("schedule", seed)
        check_schedule(seed, subjects, tally)
    assert [event for event in MUST_OCCUR if not tally.counts[event]] == []
