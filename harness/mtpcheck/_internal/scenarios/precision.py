"""How far rounding may move a logprob. These bounds are fixed before any engine runs.

An engine's tolerance is the most that rounding explains. In 16 bits that includes the rare token
that is routed to another expert, so most positions are held to the tighter bounds below.
"""

FLOAT32_TOLERANCE = 2e-4
SIXTEEN_BIT_TOLERANCE = 0.5
#: Rounding moves no more than this share of all positions beyond `usual_noise_limit`.
SYSTEMATIC_SHARE = 0.2


def usual_noise_limit(tolerance: float) -> float:
    """Return the most by which two correct runs may differ at all but a few positions.

    For 16 bits this is 0.3. A bfloat16 logit between 16 and 32 moves in steps of 0.125, and this
    allows two such steps.
    """
    return min(tolerance, max(0.3, 0.6 * tolerance))


def single_pass_limit(tolerance: float) -> float:
    """Return the most by which a token and the logprobs of its own pass may be inconsistent.

    Both come from the same logits, so the noise between two runs is no excuse. For 16 bits this is
    0.1.
    """
    return min(tolerance, max(0.1, 0.2 * tolerance))
