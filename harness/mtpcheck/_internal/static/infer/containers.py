"""Infers what comes out of a list, tuple or dictionary."""

from mtpcheck._internal.static.index.entities import AnySubclass, Class, Function, Instance, Module
from mtpcheck._internal.static.infer.evaluator import Evaluator
from mtpcheck._internal.static.infer.members import Members
from mtpcheck._internal.static.infer.values import (
    NONE_VALUE,
    OUTSIDE,
    UNTYPED,
    Collection,
    Constant,
    ContainerLiteral,
    FixedTuple,
    KernelLaunch,
    Outside,
    TypeExpr,
    Value,
    Values,
    is_mapping,
    union,
)
from mtpcheck._internal.static.parse import ir


class Containers:
    """Resolves subscripts, iteration and the methods of builtin containers."""

    def __init__(self, evaluator: Evaluator, members: Members) -> None:
        self._evaluator, self._members = evaluator, members
        self._cache: dict[tuple[ContainerLiteral, tuple[type, object]], Values] = {}

    def subscript(self, module: Module, expr: ir.Subscript) -> Values:
        """What `container[key]` gives. That includes generic types and Triton launches."""
        key, found = expr.key, []
        if type(key) is ir.Latest:
            key = key.current
        for value in self._evaluator.infer(module, expr.container):
            if isinstance(value, Outside):
                is_type = value.name.startswith(("typing", "builtins.", "collections."))
                found.append((TypeExpr(module, expr),) if is_type else OUTSIDE)
            elif isinstance(value, Function):
                found.append((KernelLaunch(value),))
            elif isinstance(value, (Class, AnySubclass)):
                is_enum = any("Enum" in name for name in getattr(value, "outside_bases", ()))
                found.append((value.instance,) if is_enum and type(value) is Class else (value,))
            elif isinstance(value, Instance):
                found.append(self._evaluator.method_result(value, "__getitem__"))
            elif type(key) is ir.Slice:
                found.append((Collection(self.items((value,), None)),))
            elif is_mapping(value):
                found.append(self.lookup(value, key))
            else:
                position = key.value if type(key) is ir.Const and type(key.value) is int else None
                found.append(self.items((value,), position))
        return union(found)

    def lookup(self, mapping: Value, key: ir.Expr) -> Values:
        """The values of a mapping, except those that are stored under another literal key."""
        if type(mapping) is not ContainerLiteral or type(mapping.expr) is not ir.Dict:
            return mapping.items if isinstance(mapping, Collection) else UNTYPED
        query = (mapping, (type(key), ir.literal_key(key)))
        if query not in self._cache:
            self._cache[query] = ()
            values = self._lookup_in_literal(mapping.module, mapping.expr, key)
            self._evaluator.budget.store(self._cache, query, values)
        return self._cache[query]

    def _lookup_in_literal(self, module: Module, literal: ir.Dict, key: ir.Expr) -> Values:
        infer, wanted, found = self._evaluator.infer, ir.literal_key(key), []
        for stored_key, value in zip(literal.keys, literal.values, strict=True):
            if stored_key is None:
                unpacked = list(filter(is_mapping, infer(module, value)))
                found += [self.lookup(mapping, key) for mapping in unpacked] or [UNTYPED]
                continue
            if type(stored_key) is ir.Latest:
                stored_key = stored_key.current
            stored = ir.literal_key(stored_key) if type(key) is type(stored_key) else None
            if wanted is None or stored is None or wanted == stored:
                found.append(infer(module, value))
        return union(found)

    def items(self, values: Values, position: int | None) -> Values:
        """What iterating over some values gives or, with a position, what unpacking puts there."""
        return union([self._items(value, position) for value in values if value is not NONE_VALUE])

    def _items(self, value: Value, position: int | None) -> Values:
        infer = self._evaluator.infer
        if isinstance(value, Collection):
            return value.items if value.keys is None else value.keys
        if isinstance(value, FixedTuple):
            in_range = position is not None and position < len(value.positions)
            return value.positions[position or 0] if in_range else union(value.positions)
        if isinstance(value, ContainerLiteral):
            literal = value.expr
            if isinstance(literal, ir.Dict):
                return self._keys(value, literal)
            parts = literal.items
            ordered = type(literal) is ir.Tuple and ir.Star not in map(type, parts)
            if ordered and position is not None:
                parts = parts[position : position + 1]
            return union([infer(value.module, part) for part in parts])
        if isinstance(value, Instance):
            return self._of_instance(value, position)
        return OUTSIDE if isinstance(value, (Outside, Constant)) else UNTYPED

    def _keys(self, mapping: ContainerLiteral, literal: ir.Dict) -> Values:
        query = (mapping, (ir.Dict, None))
        if query not in self._cache:
            self._cache[query] = ()
            infer, found = self._evaluator.infer, []
            for key, value in zip(literal.keys, literal.values, strict=True):
                values = infer(mapping.module, key or value)
                if key is None:  # `**value`
                    all_known = values and all(map(is_mapping, values))
                    values = self.items(values, None) if all_known else UNTYPED
                found.append(values)
            self._evaluator.budget.store(self._cache, query, union(found))
        return self._cache[query]

    def _of_instance(self, value: Instance, position: int | None) -> Values:
        fields = value.cls.record.fields
        if "NamedTuple" in self._evaluator.hierarchy.outside_base_names(value.cls):
            chosen = fields if position is None else fields[position : position + 1]
            return union([self._members.of(value, field.name) for field in chosen])
        iterators = self._evaluator.method_result(value, "__iter__")
        return (
            self.items(
                tuple(iterator for iterator in iterators if type(iterator) is not Instance), None
            )
            or UNTYPED
        )

    def method_result(self, container: Value, name: str, key: ir.Expr) -> Values:
        """The result of `container.name(key)`."""
        if name == "copy":
            return (container,)
        if not is_mapping(container):
            takes_one = name in ("pop", "popleft", "get", "get_nowait")
            return self.items((container,), None) if takes_one else OUTSIDE
        if name in ("get", "pop", "setdefault"):
            return self.lookup(container, key)
        if name == "keys":
            return (Collection(self.items((container,), None)),)
        if name not in ("values", "items", "popitem"):
            return OUTSIDE
        values = self.lookup(container, ir.UNKNOWN)
        if name == "values":
            return (Collection(values),)
        pair = FixedTuple((self.items((container,), None), values))
        return (pair,) if name == "popitem" else (Collection((pair,)),)
