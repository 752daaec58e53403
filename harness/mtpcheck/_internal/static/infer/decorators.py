"""Whether a decorated function is still called as it is written."""

from typing import Final

from mtpcheck._internal.static.index.entities import Class, Function, Instance, Module
from mtpcheck._internal.static.infer.inference import Inference
from mtpcheck._internal.static.infer.values import Bound, Outside, Value
from mtpcheck._internal.static.parse import ir

# Decorators from outside the tree that pass all arguments on.
_KEEP: Final = frozenset(
    """
    staticmethod classmethod abstractmethod override final overload wraps deprecated
    cache lru_cache cached contextmanager asynccontextmanager singledispatch singledispatchmethod
    no_grad enable_grad inference_mode autocast auto_cast compile disable script export unused
    ignore allow_in_graph assume_constant_result custom_op triton_op register_fake impl
    custom_fwd custom_bwd range annotate record_function to_static not_to_static unified
    jit njit autotune heuristics constexpr_function retry register no_type_check
    get post put delete api_route middleware exception_handler on_event
    """.split()  # noqa: SIM905
)


class Decorators:
    def __init__(self, inference: Inference) -> None:
        self._inference = inference
        self._known: dict[tuple[Value, bool], bool] = {}

    def obstacle(self, function: Function) -> str | None:
        """The name of a decorator that may have changed the function's signature."""
        for expr, name in zip(function.record.decorators, function.decorators, strict=True):
            if not self.keeps(function.module, expr, name):
                return name or "?"
        return None

    def keeps(self, module: Module, expr: ir.Expr, name: str) -> bool:
        called = expr[0] == ir.CALL
        values = self._inference.infer(module, expr[1] if called else expr)
        own = [v for v in values if isinstance(v, Function | Bound | Class | Instance)]
        if not own or any(isinstance(value, Outside) for value in values):
            return name in _KEEP
        return name in ("jit", "autotune", "heuristics") or all(
            self._value_keeps(value, called) for value in own
        )

    def _value_keeps(self, value: Value, called: bool) -> bool:
        key = (value, called)
        if key not in self._known:
            self._known[key] = True  # a decorator may call itself to take its arguments
            self._known[key] = self._decide(value, called)
        return self._known[key]

    def _decide(self, value: Value, called: bool) -> bool:
        if isinstance(value, Class | Instance):
            cls = value if isinstance(value, Class) else value.cls
            method = self._inference.hierarchy.method(cls, "__call__")
            if method is None:
                return "ContextDecorator" in self._inference.hierarchy.outside_names(cls)
            return called == isinstance(value, Class) and self._gives_back(method, 1)
        if not isinstance(value, Function | Bound):
            return isinstance(value, Outside) and value.name.rpartition(".")[2] in _KEEP
        function = value if isinstance(value, Function) else value.function
        if "contextmanager" in function.decorators:
            return True
        if not called:
            return self._gives_back(function, int(isinstance(value, Bound)))
        made = [e for value, _ in function.record.returns for e in ir.alternatives(value)]
        return bool(made) and all(self._makes_keeper(function, expr) for expr in made)

    def _makes_keeper(self, factory: Function, expr: ir.Expr) -> bool:
        module = factory.module
        if expr[0] == ir.FUNC:
            inner = module.function(expr[1])
            return self._gives_back(inner, 0) or _only_passes_on(inner, factory)
        if expr[0] == ir.CALL:
            name = module.name_of(expr[1])
            direct = any(ir.bare(part)[0] == ir.PARAM for part in expr[2][:1])
            if name == "partial" and expr[2]:
                inner_name = module.name_of(expr[2][0])
                return inner_name == factory.name or self.keeps(module, expr[2][0], inner_name)
            return direct or self.keeps(module, expr, name)
        return expr[0] == ir.PARAM or expr == ir.NONE

    def _gives_back(self, decorator: Function, implicit: int) -> bool:
        """Whether all that it returns is its argument, or a wrapper that passes everything on."""
        names = decorator.signature.positional[implicit:]
        returned = [e for value, _ in decorator.record.returns for e in ir.alternatives(value)]
        if not names or not returned:
            return False
        return all(self._stands_for(decorator, names[0], expr) for expr in returned)

    def _stands_for(self, decorator: Function, name: str, expr: ir.Expr) -> bool:
        module, original = decorator.module, (ir.PARAM, decorator.number, name)
        if expr[0] == ir.FUNC:
            inner = module.function(expr[1])
            # `@decorator` and `@decorator(...)` in one: the inner one is for the second form.
            return _only_passes_on(inner, decorator) or (
                name in decorator.signature.optional and self._gives_back(inner, 0)
            )
        if expr[0] != ir.CALL:
            return expr == original
        callee = module.name_of(expr[1][1] if expr[1][0] == ir.CALL else expr[1])
        if callee == "partial":
            return name in decorator.signature.optional
        inner_expr = expr[2][-1 if callee == "cast" else 0] if expr[2] else ir.UNKNOWN
        wrapped = all(self._stands_for(decorator, name, e) for e in ir.alternatives(inner_expr))
        transparent = callee in ("cast", "update_wrapper")
        return wrapped and (transparent or self.keeps(module, expr[1], callee))


def _only_passes_on(wrapper: Function, decorator: Function) -> bool:
    """Whether a wrapper calls the decorator's argument with just what it was given itself."""
    signature, number = wrapper.signature, wrapper.number
    if not signature.varargs or (signature.varkw and _changes(wrapper, signature.varkw)):
        return False
    own: list[ir.Expr] = [(ir.PARAM, number, name) for name in signature.positional]
    own.append((ir.STAR, (ir.PARAM, number, signature.varargs)))
    calls = [site.call for site in wrapper.sites]
    passing = [call for call in calls if own[-1] in call[2][-1:]]
    direct = [call for call in passing if ir.bare(call[1])[:2] == (ir.PARAM, decorator.number)]
    return (
        not signature.keyword_only
        and bool(direct)
        and all(list(call[2]) == own and set(call[3]) <= {None} for call in direct)
    )


def _changes(wrapper: Function, name: str) -> bool:
    parameter = (ir.PARAM, wrapper.number, name)
    if any(ir.bare(write.target) == parameter for write in wrapper.writes):
        return True
    methods = [site.call[1] for site in wrapper.sites if site.call[1][0] == ir.ATTR]
    return any(
        method[2] in ("pop", "update", "setdefault") and ir.bare(method[1]) == parameter
        for method in methods
    )
