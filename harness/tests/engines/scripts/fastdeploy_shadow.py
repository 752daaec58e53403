"""Hold mtpcheck's stand-ins against FastDeploy's compiled operators, under FastDeploy's Python.

Usage: python fastdeploy_shadow.py SCRATCH CHECKPOINT DEVICE; writes SCRATCH/shadow.json.

FastDeploy serves requests, and each call of an operator is made again on its stand-in, with a copy
of the arguments on the host. What the two return, and what they leave in their arguments, must
agree. With DEVICE `cpu` the stand-ins are held against themselves, which tests this script.
"""

import collections
import importlib
import json
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from mtpcheck._internal.scenarios.decoding import Request, Settings
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.engines.fastdeploy.backend import FastDeployBackend
from mtpcheck._internal.worker.engines.protocol import Options
from mtpcheck._internal.worker.laws.decoding.serve import serve

#: These plan thread blocks or share memory, and a stand-in does neither.
NOT_COMPARED = ("get_block_shape_and_split_kv_block", "set_data_ipc")
#: Outputs that a kernel leaves unwritten, and arguments that it uses as scratch, by position.
UNSPECIFIED = {
    "moe_expert_dispatch": {"output 5", "output 6", "output 7"},
    "append_attention": {"argument 0"},
}
TOLERANCE = 0.05  # for 16-bit values


class Shadow:
    def __init__(self, real, stand_in, calls, differences):
        self.real, self.stand_in, self.__name__ = real, stand_in, stand_in.__name__
        self.calls, self.differences = calls, differences

    def __call__(self, *args, **kwargs):
        copies = [on_host(value) for value in args]
        expected = self.real(*args, **kwargs)
        got = self.stand_in(*copies, **kwargs)
        # With no tokens to pack, the kernels return before they write anything.
        if self.__name__ in ("get_padding_offset", "speculate_pre_process") and not len(got[0]):
            return expected
        self.calls[self.__name__] += 1
        pairs = {f"argument {n}": pair for n, pair in enumerate(zip(args, copies, strict=True))}
        outputs = zip(listed(expected), listed(got), strict=False)
        pairs |= {f"output {n}": pair for n, pair in enumerate(outputs)}
        for place, (theirs, ours) in pairs.items():
            if place not in UNSPECIFIED.get(self.__name__, ()) and not agree(theirs, ours):
                self.differences[f"{self.__name__}: {place}"] += 1
        return expected


def on_host(value):
    return value.clone().cpu() if hasattr(value, "place") else value


def listed(result):
    return result if isinstance(result, list | tuple) else [result]


def agree(theirs, ours):
    """A stand-in writes NaN where its kernel writes nothing."""
    from mtpcheck._internal.worker.engines.fastdeploy.operators.tensors import copied

    if not (hasattr(theirs, "place") and hasattr(ours, "place")):
        return True
    theirs, ours = copied(theirs).ravel(), copied(ours).ravel()
    if theirs.shape != ours.shape or ours.dtype.kind != "f":
        return np.array_equal(theirs, ours)
    written = ~np.isnan(ours)
    return np.allclose(theirs[written], ours[written], rtol=TOLERANCE, atol=TOLERANCE)


def shadow_operators(package, calls, differences):
    """Modules that have imported an operator by name get its shadow too."""
    from mtpcheck._internal.worker.engines.fastdeploy.operators.calls import operators
    from mtpcheck._internal.worker.engines.fastdeploy.operators.source import Kernels

    compiled = importlib.import_module("fastdeploy.model_executor.ops.gpu")
    modules = [module for name, module in sys.modules.items() if name.startswith("fastdeploy.")]
    for stand_in in operators(Kernels(package), set()):
        real = vars(compiled).get(stand_in.__name__)
        if real is None or stand_in.transport or stand_in.__name__ in NOT_COMPARED:
            continue
        shadow = Shadow(real, stand_in, calls, differences)
        for module in filter(None, modules):
            vars(module).update({n: shadow for n, value in vars(module).items() if value is real})


def workload(driver):
    size = driver.block_size
    sampled = Params(temperature=0.8, top_k=5, top_p=0.9, min_p=0.05, seed=1, logprobs=2)
    requests = {
        "A": Request(tuple(range(3, size + 9)), 12, sampled),
        "B": Request((9, 8, 7), size, Params(repetition_penalty=1.3, min_tokens=2)),
        "C": Request((5, 6), 8, Params(stop_sequences=((4, 4),)), arrival=2),
    }
    for settings in (Settings(), Settings(2, async_scheduling=True, chunk=size)):
        serve(driver, settings, requests)
    serve(driver, Settings(3), {"A": replace(requests["A"], params=Params())})
    with suppress(TypeError):  # FastDeploy's own crash, which comes after the operators of interest
        serve(driver, Settings(2), {"A": Request((5, 6), 8, Params(draft_logprobs=1))})


def paddle_kernels():
    """Whether each stand-in for a kernel of Paddle's does what that does, by name."""
    import paddle

    from mtpcheck._internal.worker.engines.fastdeploy.operators import framework

    fused, draws = paddle.incubate.nn.functional, 4096
    x, residual, weight = paddle.randn([3, 64]), paddle.randn([3, 64]), paddle.randn([64])
    norm = {"norm_bias": None, "epsilon": 1e-5, "begin_norm_axis": 1, "residual": residual}
    norms = [m.fused_rms_norm(x, weight, **norm)[:2] for m in (fused, framework)]
    acts = [m.fused_bias_act(x, act_method="swiglu") for m in (fused, framework)]
    # The two draw with different generators, so only their distributions can agree.
    probs = paddle.to_tensor([[0.1, 0.4, 0.2, 0.3]] * draws)
    seeds = paddle.to_tensor(np.random.default_rng(0).integers(1, 2**59, (draws, 1)))
    shares = [
        np.bincount(tokens.numpy().ravel(), minlength=4) / draws
        for sample in (paddle.tensor.top_p_sampling, framework.top_p_sampling)
        for _, tokens in [sample(probs, paddle.full([draws, 1], 0.8), topp_seed=seeds)]
    ]
    return {
        "fused_rms_norm": all(map(agree, *norms)),
        "fused_bias_act": agree(*acts),
        "top_p_sampling": np.allclose(*shares, atol=TOLERANCE),
    }


def main():
    scratch, checkpoint, device = Path(sys.argv[1]), *sys.argv[2:4]
    calls, differences = collections.Counter(), collections.Counter()
    backend = FastDeployBackend(Options(scratch, device=device, checkpoint=checkpoint))
    driver = backend.decoding()
    shadow_operators(Path(sys.modules["fastdeploy"].__path__[0]), calls, differences)
    workload(driver)
    driver.arguments.speculative_config["verify_strategy"] = "topp"
    serve(driver, Settings(2), {"A": Request((5, 6), 8)})
    for name, agrees in paddle_kernels().items():
        calls[name] += 1
        if not agrees:
            differences[f"{name}: output"] += 1
    (scratch / "shadow.json").write_text(json.dumps({"calls": calls, "differences": differences}))


if __name__ == "__main__":
    main()
