"""Stand-ins for kernels outside FastDeploy's C++: Paddle's GPU-only ones, and two in Triton."""

from typing import Any

import numpy as np

from mtpcheck._internal.worker.engines.fastdeploy.operators.layers import swiglu
from mtpcheck._internal.worker.engines.fastdeploy.operators.tensors import (
    copied,
    readable,
    to_tensor,
)
from mtpcheck._internal.worker.engines.protocol import Array, OperatorError, UnsupportedError

#: More than any vocabulary has tokens, so that close seeds share no random numbers.
_STREAM_LENGTH = 1_000_003


def fused_rms_norm(
    x: Any, norm_weight: Any, norm_bias: Any, epsilon: float, begin_norm_axis: int,
    bias: Any = None, residual: Any = None, **rest: Any,
) -> tuple[Any, Any]:  # fmt: skip
    """Add the residual and normalise. Return the result, and the sum before normalising."""
    if bias is not None or norm_bias is not None or rest.get("quant_scale", -1) > 0:
        raise UnsupportedError("the stand-in for fused_rms_norm has no bias or quantisation")
    total = readable(x) if residual is None else readable(x) + readable(residual)
    squares, number = np.add.reduce(total * total, axis=-1, keepdims=True), total.dtype.type
    rms = np.sqrt(squares / number(total.shape[-1]) + number(epsilon))
    return to_tensor(total / rms * readable(norm_weight), x), to_tensor(total, x)


def fused_bias_act(x: Any, act_method: str, bias: Any = None, **rest: Any) -> Any:
    if bias is not None or act_method != "swiglu" or rest.get("quant_scale", -1) > 0:
        raise UnsupportedError("the stand-in for fused_bias_act does plain SwiGLU only")
    return to_tensor(swiglu(readable(x)), x)


def top_p_sampling(
    x: Any, ps: Any, threshold: Any = None, topp_seed: Any = None, seed: int = -1, k: int = 0,
    mode: str = "truncated", **rest: Any,
) -> tuple[Any, Any]:  # fmt: skip
    """Draw a token from each row's nucleus, and return its probability and its id.

    The modes are those of Paddle's top_p_sampling_kernel.cu. "truncated" draws a point below
    `top_p` on the cumulative probabilities, so the nucleus's last token has only the part of its
    mass that lies below `top_p`. The other mode gives that token its whole mass, as the definition
    of nucleus sampling does. A row's draw depends on that row's seed alone.
    """
    if threshold is not None:
        raise UnsupportedError("the stand-in for top_p_sampling takes no threshold")
    probs = copied(x).astype(np.float64)
    rows = np.arange(len(probs))
    order = np.argsort(-probs, axis=1, kind="stable")
    ranked = probs[rows[:, None], order]
    top_p = copied(ps).ravel()[rows]
    nucleus = ranked.cumsum(axis=1) - ranked < top_p[:, None]
    nucleus[:, 0] = True
    mass = (ranked * nucleus).cumsum(axis=1)
    seeds = np.random.randint(0, 2**62, len(rows)) if topp_seed is None else copied(topp_seed)
    total = np.minimum(mass[:, -1], top_p) if mode == "truncated" else mass[:, -1]
    points = _uniform(seeds.ravel()[rows]) * total
    tokens = order[rows, (mass > points[:, None]).argmax(axis=1)]
    return to_tensor(probs[rows, tokens, None].astype(np.float32)), to_tensor(tokens[:, None])


def seeded_noise(probs: Any, seeds: Any) -> Any:
    """Replace the Triton kernel that gives each token exponential noise, from its row's seed."""
    rows, columns = probs.shape
    streams = copied(seeds).ravel()[:rows, None].astype(np.uint64) * np.uint64(_STREAM_LENGTH)
    uniform = _uniform(streams + np.arange(columns, dtype=np.uint64))
    return to_tensor(-np.log(np.maximum(uniform, 1e-10)), probs)


def _uniform(seeds: Array) -> Array:
    """Return a number in [0, 1) for each seed, using the mixing function of SplitMix64."""
    bits = (seeds.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    result: Array = (bits >> np.uint64(11)) / 2.0**53
    return result


def allow_empty_assignment(assign: Any) -> Any:
    """Wrap `Tensor.__setitem__`, so that assigning an empty tensor to an empty slice is a no-op.

    Paddle's CPU kernel refuses such an assignment. FastDeploy makes one for a prompt of one token.
    """

    def __setitem__(tensor: Any, index: Any, value: Any) -> None:
        try:
            assign(tensor, index, value)
        except (IndexError, ValueError) as error:
            if 0 not in getattr(value, "shape", ()) or value.shape != tensor[index].shape:
                raise OperatorError(error) from None

    return __setitem__


class RankKernel:
    """Replaces the Triton kernel that counts the logprobs in each row at or above the token's.

    Like any Triton kernel, it is launched as `kernel[grid](...)`.
    """

    def __getitem__(self, grid: object) -> Any:
        return self._launch

    @staticmethod
    def _launch(x_ptr: Any, y_ptr: Any, out_ptr: Any, **sizes: int) -> None:
        out_ptr.copy_(to_tensor((copied(x_ptr) >= copied(y_ptr)).sum(axis=1)), True)
