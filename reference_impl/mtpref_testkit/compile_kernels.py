"""Compile each Triton kernel for real GPUs, which needs none, and print what came out as JSON.

The launchers run as they are, and each launch is turned into a compilation. So what is compiled
has the very arguments that a GPU would get.
"""

import json

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import JITFunction, mangle_type

from mtpref.kernels import _triton_attention as attention
from mtpref.kernels import _triton_sampling as sampling
from mtpref.models._config import KVGroup
from mtpref_testkit.kernel_inputs import attention_inputs, ragged_inputs, verification_inputs

ARCHITECTURES = (80, 90)


def launch_all():
    cases = [
        (torch.bfloat16, KVGroup(), [(600, 3)], (128, 128)),
        (torch.float16, KVGroup(window=8, num_sinks=4), [(0, 40)], (192, 128)),
        (torch.float32, KVGroup(num_sinks=4), [(5, 3)], (32, 16)),
    ]
    for dtype, group, lengths, dims in cases:
        metadata, q, keys, values = attention_inputs(lengths, group, dims=dims, dtype=dtype)
        attention.write_kv(keys[: len(q)], values[: len(q)], keys, values, metadata.slot_mapping)
        attention.plan_attention(metadata)(q, keys, values)
    for k, vocab in ((0, 128), (2, 151552)):
        inputs = verification_inputs(2, k, vocab)
        sampling.verify_greedy(inputs[0], inputs[2], inputs[3])
        sampling.rejection_sample(*inputs)
    sampling.gather_ragged(*ragged_inputs([1, 2], [1, 0], (3,)))
    sampling.gather_ragged(*ragged_inputs([1, 2], [1, 0], dtype=torch.int64))


def main():
    compiled = []

    def compile_instead(kernel, *args, grid, warmup, num_warps=4, **kwargs):
        given = dict(zip(kernel.arg_names, args, strict=False)) | kwargs
        constants = {p.name: given[p.name] for p in kernel.params if p.is_constexpr}
        signature = {
            n: "constexpr" if n in constants else mangle_type(given[n]) for n in kernel.arg_names
        }
        # Torch's allocations are aligned, and a launch tells the compiler so.
        pointers = [i for i, kind in enumerate(signature.values()) if kind.startswith("*")]
        aligned = {(i,): [["tt.divisibility", 16]] for i in pointers}
        for architecture in ARCHITECTURES:
            binary = triton.compile(
                ASTSource(kernel, signature, constants, aligned),
                target=GPUTarget("cuda", architecture, 32),
                options={"num_warps": num_warps},
            )
            compiled.append(
                {
                    "kernel": kernel.__name__,
                    "architecture": architecture,
                    "cubin_bytes": len(binary.asm["cubin"]),
                    "shared_bytes": binary.metadata.shared,
                }
            )

    JITFunction.run = compile_instead
    launch_all()
    modules = vars(attention) | vars(sampling)
    print(
        json.dumps({"defined": [n for n in modules if n.endswith("_kernel")], "compiled": compiled})
    )


if __name__ == "__main__":
    main()
