"""The signatures of Triton launches and of compiled operators."""

from collections.abc import Iterator
from pathlib import Path
from typing import Final

from mtpcheck._internal.static.index.entities import Function, Module
from mtpcheck._internal.static.index.index import Index
from mtpcheck._internal.static.index.signature import Signature
from mtpcheck._internal.static.infer.inference import Inference
from mtpcheck._internal.static.infer.values import Display, Operator
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.parse import platforms as platforms_module
from mtpcheck._internal.worker.kernels.cuda.declarations import (
    Declaration,
    prototype,
    without_comments,
)

# What Triton's back ends take from a launch for themselves.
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
    """The kernel's own, less what `autotune` and `heuristics` pass, plus the launch options."""
    signature, module = kernel.signature, kernel.module
    names = (*signature.positional, *signature.keyword_only)
    constants = [n for n, a in kernel.record.annotations.items() if ir.last_name(a) == "constexpr"]
    supplied: list[str] = []
    for expr, name in zip(kernel.record.decorators, kernel.decorators, strict=True):
        if expr[0] == ir.CALL and not name.endswith("jit"):
            first = ir.keyword(expr, "configs") or ir.keyword(expr, "values")
            source = first or (expr[2][0] if expr[2] else ir.UNKNOWN)
            keys = list(_keys(inference, module, source, 6))
            if name in ("autotune", "heuristics") and keys and None not in keys:
                supplied += filter(None, keys)
            elif "tune" in name or "heuristic" in name:
                supplied += constants or names
    options = tuple(option for option in _LAUNCH_OPTIONS if option not in names)
    return signature._replace(
        keyword_only=signature.keyword_only + options,
        optional=(*signature.optional, *supplied, *options),
    )


def own_parameters(signature: Signature) -> Signature:
    """A launch's signature as a reader wants to see it."""
    names = tuple(name for name in signature.keyword_only if name not in _LAUNCH_OPTIONS)
    return signature._replace(keyword_only=names)


def _keys(inference: Inference, module: Module, expr: ir.Expr, depth: int) -> Iterator[str | None]:
    """The names that a list of configurations sets; None for those that cannot be told."""
    for part in ir.alternatives(expr):
        if not depth:
            yield None
        elif part[0] == ir.DICT:
            yield from (key[1] if key and key[0] == ir.CONST else None for key in part[1])
        elif part[0] == ir.LIST:
            for item in part[1]:
                yield from _keys(inference, module, item, depth - 1)
        elif part[0] == ir.CALL and ir.last_name(part[1]) == "Config":
            settings = ir.keyword(part, "kwargs") or (part[2][0] if part[2] else ir.UNKNOWN)
            yield from _keys(inference, module, settings, depth - 1)
            yield from (name for name in part[3] if name)
        elif part[0] != ir.BUILTIN:
            for value in inference.infer(module, part[1] if part[0] == ir.STAR else part):
                if isinstance(value, Display):
                    yield from _keys(inference, value.module, value.expr, depth - 1)
                else:
                    yield None


def declarations_for(
    index: Index, operator: Operator, platforms: int
) -> list[tuple[str, Declaration, int]]:
    """The declarations that a call on these platforms may reach, each with its platforms."""
    fitting = [
        (path, declaration, index.platforms_of(path))
        for path, declaration in index.declarations.get(operator.name, [])
        if (declaration.kind == "torch") == (operator.namespace is not None)
        and (declaration.kind != "torch" or _in_namespace(declaration, operator))
    ]
    chosen: dict[tuple[str, Declaration], int] = {}
    for platform in platforms_module.each(platforms & operator.platforms or operator.platforms):
        # A platform's own sources come before those that it shares with others.
        usable = [entry for entry in fitting if entry[2] & platform]
        narrowest = min((entry[2].bit_count() for entry in usable), default=0)
        usable = [entry for entry in usable if entry[2].bit_count() == narrowest]
        # Paddle calls the pybind function where there is one, unless it is building a graph.
        eager = [entry for entry in usable if entry[1].kind == "pybind"]
        for path, declaration, _ in eager or usable:
            chosen[path, declaration] = chosen.get((path, declaration), 0) | platform
    return [(path, declaration, mask) for (path, declaration), mask in chosen.items()]


def _in_namespace(declaration: Declaration, operator: Operator) -> bool:
    if declaration.namespace:
        return declaration.namespace == operator.namespace
    return (operator.namespace or "").startswith("_")  # an extension's name, given at build time


def declared_signature(index: Index, path: str, declaration: Declaration) -> Signature | None:
    if declaration.signature is not None:
        return Signature._make(declaration.signature)
    if not declaration.function:
        return None
    folder = str(Path(path).parent)
    found = set()
    for other in index.layout.native:
        if other.startswith(folder):
            try:
                content = (
                    index.contents[other] if other in index.contents else Path(other).read_bytes()
                )
            except OSError:
                continue
            if declaration.function.encode() in content:
                found.add(prototype(without_comments(content), declaration.function))
    signatures = sorted(filter(None, found))
    return signatures[0] if len({len(each.positional) for each in signatures}) == 1 else None
