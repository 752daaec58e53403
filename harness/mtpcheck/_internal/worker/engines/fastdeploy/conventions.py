"""How FastDeploy is asked for what other engines mean, in its worker and at its server alike."""

from mtpcheck._internal.scenarios.params import Params

_LEAST_TOP_P = 1e-5
_SEEDS = 2**59


def drawing(params: Params) -> dict[str, float]:
    """Greedy is said both ways, as verification by candidates reads top_p and not top_k."""
    return {
        "temperature": params.temperature or 1.0,
        "top_k": params.top_k if params.temperature else 1,
        "top_p": params.top_p if params.temperature else _LEAST_TOP_P,
        # A request draws with its seed and those just above, so near seeds would draw alike.
        "seed": (params.seed or 0) * 0x9E3779B97F4A7C15 % _SEEDS,
    }
