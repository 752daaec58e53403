"""Hold our interpreter and stand-ins against the compiled operators, under FastDeploy's Python.

Usage: python fastdeploy_shadow.py SCRATCH CHECKPOINT DEVICE [SOURCE]; writes SCRATCH/shadow.json.

FastDeploy serves requests, and each call of an operator is made again in the interpreter or on its
stand-in, with a copy of the arguments on the host. What the two return, and what they leave in
their arguments, must agree. SOURCE is the checkout whose C++ is interpreted; by default it is the
one that holds the imported package. With DEVICE `cpu` both sides are ours, which tests this script.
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
from mtpcheck._internal.worker.engines.protocol import Options, UnsupportedError
from mtpcheck._internal.worker.laws.decoding.serve import serve

#: These plan thread blocks or share memory, and a stand-in does neither.
NOT_COMPARED = ("get_block_shape_and_split_kv_block", "set_data_ipc")
#: Outputs that a kernel leaves unwritten, and arguments that it uses as scratch, by position.
UNSPECIFIED = {
    "moe_expert_dispatch": {"output 5", "output 6", "output 7"},
    "append_attention": {"argument 0"},
}
TOLERANCE = 0.05  # for 16-bit values
FILLER = 0xA5  # The interpreter leaves this byte where a kernel writes nothing.


class Report:
    def __init__(self):
        self.calls, self.differences = collections.Counter(), collections.Counter()
        #: Why our side could not run an operator.
        self.not_run = {}


class Shadow:
    def __init__(self, real, ours, report):
        self.real, self.ours, self.report, self.__name__ = real, ours, report, ours.__name__

    def __call__(self, *args, **kwargs):
        name, made, given = self.__name__, {}, [*args, *kwargs.values()]
        copies = [on_host(value, made) for value in given]
        expected = self.real(*args, **kwargs)
        try:
            got = self.ours(
                *copies[: len(args)], **{k: on_host(v, made) for k, v in kwargs.items()}
            )
        except UnsupportedError as error:
            self.report.not_run[name] = str(error)
            return expected
        self.report.calls[name] += 1
        pairs = {f"argument {n}": pair for n, pair in enumerate(zip(given, copies, strict=True))}
        outputs = zip(listed(expected), listed(got), strict=False)
        pairs |= {f"output {n}": pair for n, pair in enumerate(outputs)}
        for place, (theirs, ours) in pairs.items():
            if place not in UNSPECIFIED.get(name, ()) and not agree(theirs, ours):
                self.report.differences[f"{name}: {place}"] += 1
        return expected


def on_host(value, made):
    """A tensor that is passed twice is copied once."""
    if isinstance(value, list):
        return [on_host(item, made) for item in value]
    if hasattr(value, "place") and id(value) not in made:
        made[id(value)] = value.clone().cpu()
    return made.get(id(value), value)


def listed(result):
    return result if isinstance(result, list | tuple) else [result]


def agree(theirs, ours):
    """Leave out what our side did not write, which a stand-in marks with NaN."""
    from mtpcheck._internal.worker.engines.fastdeploy.operators.tensors import copied

    if not (hasattr(theirs, "place") and hasattr(ours, "place")):
        return True
    raw = np.ascontiguousarray(ours.numpy()).ravel()
    written = (raw.view(np.uint8).reshape(-1, raw.itemsize) != FILLER).any(axis=1)
    theirs, ours = copied(theirs).ravel(), copied(ours).ravel()
    if theirs.shape != ours.shape:
        return False
    if ours.dtype.kind != "f":
        return np.array_equal(theirs[written], ours[written])
    written &= ~np.isnan(ours)
    return np.allclose(theirs[written], ours[written], rtol=TOLERANCE, atol=TOLERANCE)


def shadow_operators(package, report):
    """Modules that have imported an operator by name get its shadow too."""
    from mtpcheck._internal.worker.engines.fastdeploy.operators.catalogue import Catalogue
    from mtpcheck._internal.worker.engines.fastdeploy.operators.registry import STAND_INS

    catalogue, shadows = Catalogue(package), {}
    if not catalogue.declared:
        sys.exit(f"there is no C++ beside {package}; name the checkout that it was built from")
    compiled = importlib.import_module("fastdeploy.model_executor.ops.gpu")
    left_out = {*NOT_COMPARED, *(name for name in STAND_INS if STAND_INS[name].transport)}
    for name in {*catalogue.declared, *STAND_INS} - left_out:
        if real := getattr(compiled, name, None):
            shadows[id(real)] = Shadow(real, catalogue.operator(name), report)
            setattr(compiled, name, shadows[id(real)])
    for name, module in list(sys.modules.items()):
        if module and name.startswith("fastdeploy."):
            names = vars(module)
            names.update({n: shadows[id(v)] for n, v in names.items() if id(v) in shadows})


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
    report = Report()
    backend = FastDeployBackend(Options(scratch, device=device, checkpoint=checkpoint))
    driver = backend.decoding()
    imported = Path(sys.modules["fastdeploy"].__path__[0])
    package = Path(sys.argv[4], "fastdeploy").resolve() if sys.argv[4:] else imported
    shadow_operators(package, report)
    workload(driver)
    driver.arguments.speculative_config["verify_strategy"] = "topp"
    serve(driver, Settings(2), {"A": Request((5, 6), 8)})
    for name, agrees in paddle_kernels().items():
        report.calls[name] += 1
        if not agrees:
            report.differences[f"{name}: output"] += 1
    (scratch / "shadow.json").write_text(json.dumps(vars(report)))


if __name__ == "__main__":
    main()
