"""How differences of given sizes are judged against 16-bit noise."""

import pytest

from mtpcheck._internal.compare.divergence import Difference, OutputDiff, OutputPair
from mtpcheck._internal.compare.generation import Generation
from mtpcheck._internal.compare.judge import assess
from mtpcheck._internal.compare.noise import Noise
from mtpcheck._internal.results.outputs import Output

BFLOAT16 = Noise(0.03, 0.12, 0.5)


@pytest.mark.parametrize(
    ("sizes", "verdict"),
    [([0.1] * 300, "pass"), ([0.3] * 2, "pass"), ([0.3] * 20, "doubt"), ([2.0], "doubt"),
     ([2.0] * 10, "bug"), ([0.3] * 400, "bug")],
)  # fmt: skip
def test_in_16_bits_the_share_of_outliers_decides(sizes, verdict):
    generation = Generation(Output([7, 1], "length"))
    pair = OutputPair((5,), generation, generation, max_tokens=2)
    differences = [Difference("other-logprob", pair, 1, size, (0, size)) for size in sizes]
    assessment = assess(OutputDiff(differences, positions=1000), BFLOAT16, ("a", "b"))
    assert ("bug" if assessment.findings else "doubt" if assessment.doubts else "pass") == verdict
