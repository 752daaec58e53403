"""Translates sampling parameters into FastDeploy's, for both its worker and its server."""

from mtpcheck._internal.scenarios.params import Params

_GREEDY_TOP_P = 1e-5
_SEED_LIMIT = 2**59


def drawing(params: Params) -> dict[str, float]:
    """Return the parameters that decide how FastDeploy draws a request's tokens.

    Greedy decoding is requested through both top_k and top_p, because the verification strategy
    `topp` reads top_p and ignores top_k.
    """
    return {
        "temperature": params.temperature or 1.0,
        "top_k": params.top_k if params.temperature else 1,
        "top_p": params.top_p if params.temperature else _GREEDY_TOP_P,
        # A request uses its seed and the integers just above it, so requests with close seeds
        # would share random numbers. Multiplying spreads the seeds out.
        "seed": (params.seed or 0) * 0x9E3779B97F4A7C15 % _SEED_LIMIT,
    }
