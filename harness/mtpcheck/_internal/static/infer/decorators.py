"""Decides whether a decorated function still takes the arguments that its `def` shows."""

from typing import Final

from mtpcheck._internal.static.index.entities import Class, Function, Instance, Module
from mtpcheck._internal.static.infer.inference import Inference
from mtpcheck._internal.static.infer.values import BoundMethod, Outside, Value
from mtpcheck._internal.static.parse import ir

# Decorators from outside the tree that pass all arguments on.
_SIGNATURE_PRESERVING: Final = frozenset(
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
    """Judges decorators: those from outside the tree by name, and the tree's own by their code."""

    def __init__(self, inference: Inference) -> None:
        self._inference = inference
        self._cache: dict[tuple[Value, bool], bool] = {}

    def may_change_signature(self, function: Function) -> bool:
        return not all(
            self._preserves(function.module, decorator, name)
            for decorator, name in zip(function.record.decorators, function.decorators, strict=True)
        )

    def _preserves(self, module: Module, decorator: ir.Expr, name: str) -> bool:
        """Whether a decorator expression leaves the signature as it is."""
        values = self._inference.infer(module, ir.without_call(decorator))
        in_tree = [
            value for value in values if type(value) in (Function, BoundMethod, Class, Instance)
        ]
        if not in_tree or Outside in map(type, values):
            return name in _SIGNATURE_PRESERVING
        is_factory = type(decorator) is ir.Call
        return name in ("jit", "autotune", "heuristics") or all(
            self._value_preserves(value, is_factory) for value in in_tree
        )

    def _value_preserves(self, value: Value, is_factory: bool) -> bool:
        """`is_factory` is True for `@value(...)`, and False for `@value`."""
        key = (value, is_factory)
        if key not in self._cache:
            self._cache[key] = True  # a decorator may call itself to take its arguments
            self._cache[key] = self._analyse(value, is_factory)
        return self._cache[key]

    def _analyse(self, value: Value, is_factory: bool) -> bool:
        hierarchy = self._inference.hierarchy
        if isinstance(value, (Class, Instance)):
            cls = value if isinstance(value, Class) else value.cls
            method = hierarchy.method(cls, "__call__")
            if method is None:
                return "ContextDecorator" in hierarchy.outside_base_names(cls)
            return is_factory == isinstance(value, Class) and self._returns_equivalent(method, 1)
        assert isinstance(value, (Function, BoundMethod))
        function = value if isinstance(value, Function) else value.function
        if "contextmanager" in function.decorators:
            return True
        if not is_factory:
            return self._returns_equivalent(function, int(isinstance(value, BoundMethod)))
        returned = function.record.returned()
        return bool(returned) and all(self._product_preserves(function, expr) for expr in returned)

    def _product_preserves(self, factory: Function, product: ir.Expr) -> bool:
        """Whether the decorator that a factory returns leaves the signature as it is."""
        module = factory.module
        if type(product) is ir.FunctionRef:
            inner = module.function(product.number)
            return self._returns_equivalent(inner, 0) or _only_forwards(inner, factory)
        if type(product) is ir.Call:
            name, first = module.name_of(product.callee), product.first_argument()
            if name == "partial" and product.args:
                inner_name = module.name_of(first)
                return inner_name == factory.name or self._preserves(module, first, inner_name)
            return type(ir.unwrap(first)) is ir.Param or self._preserves(module, product, name)
        return type(product) is ir.Param or ir.is_constant(product, None)

    def _returns_equivalent(self, decorator: Function, implicit: int) -> bool:
        """Whether a decorator always returns its argument, or a wrapper that forwards to it."""
        names = decorator.signature.positional[implicit:]
        returned = decorator.record.returned()
        if not names or not returned:
            return False
        return all(self._is_equivalent(decorator, names[0], expr) for expr in returned)

    def _is_equivalent(self, decorator: Function, parameter: str, expr: ir.Expr) -> bool:
        """Whether an expression takes the same arguments as the function in `parameter`."""
        module = decorator.module
        is_optional = parameter in decorator.signature.optional
        if type(expr) is ir.FunctionRef:
            inner = module.function(expr.number)
            # One function may serve as both `@decorator` and `@decorator(...)`. The inner
            # function is then the decorator for the second form.
            return _only_forwards(inner, decorator) or (
                is_optional and self._returns_equivalent(inner, 0)
            )
        if type(expr) is not ir.Call:
            return expr == ir.Param(decorator.number, parameter)
        callee = module.name_of(ir.without_call(expr.callee))
        if callee == "partial":
            return is_optional
        wrapped = expr.args[-1] if callee == "cast" and expr.args else expr.first_argument()
        return all(
            self._is_equivalent(decorator, parameter, option) for option in ir.alternatives(wrapped)
        ) and (callee in ("cast", "update_wrapper") or self._preserves(module, expr.callee, callee))


def _only_forwards(wrapper: Function, decorator: Function) -> bool:
    """Whether a wrapper calls the decorator's argument with exactly what it was given itself."""
    signature = wrapper.signature
    if not signature.varargs or (signature.varkw and modifies(wrapper, signature.varkw)):
        return False
    star = ir.Star(ir.Param(wrapper.number, signature.varargs))
    received = (*(ir.Param(wrapper.number, name) for name in signature.positional), star)
    starred = [site.call for site in wrapper.sites if star in site.call.args[-1:]]
    forwarding = [
        call
        for call in starred
        if type(callee := ir.unwrap(call.callee)) is ir.Param
        and callee.function == decorator.number
    ]
    # It may also return what another function makes of the same arguments.
    returned = wrapper.record.returned()
    dispatches = any(call in returned and call not in forwarding for call in starred)
    return (
        not dispatches
        and not signature.keyword_only
        and bool(forwarding)
        and all(call.args == received and set(call.keyword_names) <= {None} for call in forwarding)
    )


def modifies(wrapper: Function, name: str) -> bool:
    """Whether a function changes the dictionary in one of its parameters."""
    parameter = ir.Param(wrapper.number, name)
    if any(ir.unwrap(write.target) == parameter for write in wrapper.writes):
        return True
    return any(
        type(callee := site.call.callee) is ir.Attr
        and callee.name in ("pop", "update", "setdefault")
        and ir.unwrap(callee.owner) == parameter
        for site in wrapper.sites
    )
