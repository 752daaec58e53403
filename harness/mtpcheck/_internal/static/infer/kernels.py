"""Finds the signatures of Triton launches and of compiled operators."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Final, NamedTuple

from mtpcheck._internal.static.index.entities import Function, Module
from mtpcheck._internal.static.index.index import Index
from mtpcheck._internal.static.infer.inference import Inference
from mtpcheck._internal.static.infer.values import ContainerLiteral, Operator
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.parse import platforms as platforms_module
from mtpcheck._internal.worker.kernels.cuda.declarations import (
    Declaration,
    prototype,
    without_comments,
)
from mtpcheck._internal.worker.kernels.cuda.signature import Signature

# The keywords of a launch that Triton's back ends consume, and do not pass to the kernel.
_LAUNCH_OPTIONS: Final = """
    num_warps num_stages num_ctas maxnreg enable_fp_fusion enable_reflect_ftz extern_libs debug
    launch_cooperative_grid launch_pdl ptx_version ptx_options cluster_dims sanitize_overflow
    default_dot_input_precision max_num_imprecise_acc_default warp_size instrumentation_mode
    num_buffers_warp_spec num_consumer_groups reg_dec_producer reg_inc_consumer ir_override
    waves_per_eu matrix_instr_nonkdim kpack allow_flush_denorm schedule_hint
    instruction_sched_variant grf_mode threads_per_warp multibuffer unit_flag stream
    llvm_fn_attrs llvm_cl_opts sink_insts_to_avoid_spills
""".split()  # noqa: SIM905


def is_kernel(function: Function) -> bool:
    return any(name.endswith("jit") or "triton" in name for name in function.decorators)


def launch_signature(inference: Inference, kernel: Function) -> Signature:
    """The signature of `kernel[grid](...)`.

    What `autotune` and `heuristics` supply becomes optional, and the launch options are added.
    """
    signature, module = kernel.signature, kernel.module
    names = (*signature.positional, *signature.keyword_only)
    constants = [
        name
        for name, annotation in kernel.record.annotations.items()
        if ir.last_name(annotation) == "constexpr"
    ]
    supplied: list[str] = []
    for expr, name in zip(kernel.record.decorators, kernel.decorators, strict=True):
        if type(expr) is ir.Call and not name.endswith("jit"):
            source = expr.keyword("configs") or expr.keyword("values") or expr.first_argument()
            keys = list(_configured_names(inference, module, source, 6))
            if name in ("autotune", "heuristics") and keys and None not in keys:
                supplied += filter(None, keys)
            elif "tune" in name or "heuristic" in name:
                supplied += constants or names
    options = tuple(option for option in _LAUNCH_OPTIONS if option not in names)
    return signature._replace(
        keyword_only=signature.keyword_only + options,
        optional=(*signature.optional, *supplied, *options),
    )


def without_launch_options(signature: Signature) -> Signature:
    """A launch's signature as a finding shows it."""
    names = tuple(name for name in signature.keyword_only if name not in _LAUNCH_OPTIONS)
    return signature._replace(keyword_only=names)


def _configured_names(
    inference: Inference, module: Module, expr: ir.Expr, depth: int
) -> Iterator[str | None]:
    """The parameter names that some configurations set. None stands for unknown names."""
    for part in ir.alternatives(expr):
        if not depth:
            yield None
        elif type(part) is ir.Dict:
            yield from (key.value if type(key) is ir.Const else None for key in part.keys)
        elif type(part) is ir.List:
            for item in part.items:
                yield from _configured_names(inference, module, item, depth - 1)
        elif type(part) is ir.Call and ir.last_name(part.callee) == "Config":
            settings = part.keyword("kwargs") or part.first_argument()
            yield from _configured_names(inference, module, settings, depth - 1)
            yield from (name for name in part.keyword_names if name)
        elif type(part) is not ir.Builtin:
            for value in inference.infer(module, part.iterable if type(part) is ir.Star else part):
                if isinstance(value, ContainerLiteral):
                    yield from _configured_names(inference, value.module, value.expr, depth - 1)
                else:
                    yield None


class PlatformDeclaration(NamedTuple):
    """An operator's declaration, and the platforms on which a call reaches it."""

    path: str
    declaration: Declaration
    platforms: int


def declarations_for(index: Index, operator: Operator, platforms: int) -> list[PlatformDeclaration]:
    """The declarations that a call on these platforms may reach."""
    matching = [
        PlatformDeclaration(path, declaration, index.platforms_of(path))
        for path, declaration in index.declarations.get(operator.name, [])
        if (declaration.kind == "torch") == (operator.namespace is not None)
        and (declaration.kind != "torch" or _in_namespace(declaration, operator))
    ]
    chosen: dict[tuple[str, Declaration], int] = {}
    for platform in platforms_module.split(platforms & operator.platforms or operator.platforms):
        # A platform's own sources take precedence over those that it shares with others.
        usable = [entry for entry in matching if entry.platforms & platform]
        narrowest = min((entry.platforms.bit_count() for entry in usable), default=0)
        usable = [entry for entry in usable if entry.platforms.bit_count() == narrowest]
        # Paddle calls the pybind function where there is one, unless it is building a graph.
        eager = [entry for entry in usable if entry.declaration.kind == "pybind"]
        for path, declaration, _ in eager or usable:
            chosen[path, declaration] = chosen.get((path, declaration), 0) | platform
    return [PlatformDeclaration(path, declared, mask) for (path, declared), mask in chosen.items()]


def _in_namespace(declaration: Declaration, operator: Operator) -> bool:
    if declaration.namespace:
        return declaration.namespace == operator.namespace
    return (operator.namespace or "").startswith("_")  # an extension's name, given at build time


def declared_signature(index: Index, path: str, declaration: Declaration) -> Signature | None:
    """An operator's signature. A pybind function's prototype may be in a neighbouring file."""
    if declaration.signature is not None:
        return declaration.signature
    if not declaration.function:
        return None
    folder = f"{Path(path).parent}{os.sep}"
    prototypes = set()
    for other in index.layout.native:
        if other.startswith(folder):
            try:
                content = (
                    index.contents[other] if other in index.contents else Path(other).read_bytes()
                )
            except OSError:
                continue
            if declaration.function.encode() in content:
                prototypes.add(prototype(without_comments(content), declaration.function))
    signatures = sorted(filter(None, prototypes))
    return (
        signatures[0] if len({len(signature.positional) for signature in signatures}) == 1 else None
    )
