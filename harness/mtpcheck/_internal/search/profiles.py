"""How many scenarios each profile plays."""

#: How many features at a time a profile covers in all their combinations.
STRENGTH = {"quick": 1, "ci": 2, "nightly": 3}

#: How many scenarios are drawn from Hypothesis, by law and by profile.
DRAWN_EXAMPLES = {
    "batch": {"quick": 50, "ci": 150, "nightly": 3000},
    "metadata": {"quick": 15, "ci": 50, "nightly": 800},
    "decoding": {"quick": 8, "ci": 30, "nightly": 600},
    "sampling": {"quick": 2, "ci": 10, "nightly": 200},
}

#: How many are drawn for `decoding` on an extra model, before its own `effort`.
DRAWN_FOR_AN_EXTRA_MODEL = {"ci": 4, "nightly": 12}

#: With fewer distinct scenarios than this, a law is inconclusive in every profile.
MIN_CASES = {"batch": 40, "metadata": 15, "decoding": 20, "sampling": 13}
