"""The two calls that send draft logprobs cannot bind. Runs on a CPU, in a checkout."""

import ast
import inspect
import re
from pathlib import Path

import _cpu
from fastdeploy.worker.input_batch import recover_batch_index_for_sampler_output as recover

package = Path(_cpu.fastdeploy.__path__[0])
tree = ast.parse((package / "spec_decode/mtp_cuda.py").read_text())
given = {ast.unparse(n.func): len(n.args) for n in ast.walk(tree) if isinstance(n, ast.Call)}

source = package.parent / "custom_ops/gpu_ops/speculate_decoding/speculate_save_output_with_topk.cc"
declaration = source.read_text().rpartition("PD_BUILD_STATIC_OP(")[2]
taken = {
    recover.__name__: len(inspect.signature(recover).parameters),
    "speculate_save_output_topk": len(re.findall(r'"[^"]+"', declaration)),
}
wrong = [f"{name} gets {given[name]} of {n}" for name, n in taken.items() if given[name] != n]
assert not wrong, wrong
