"""Links every class of a tree to its bases, which inference finds."""

from mtpcheck._internal.static.index.entities import AnySubclass, Class
from mtpcheck._internal.static.infer.hierarchy import Hierarchy
from mtpcheck._internal.static.infer.inference import Inference
from mtpcheck._internal.static.infer.values import Outside, Values
from mtpcheck._internal.static.parse import ir


def link_classes(inference: Inference) -> None:
    """Link the classes whose bases are plain names first, and then the rest.

    A computed base may be the result of a method, and to find a method needs the plain links.
    """
    computed = []
    for cls in inference.index.classes:
        if all(_is_plain_name(base) for base in cls.record.bases):
            _link(inference, cls)
        else:
            computed.append(cls)
    inference.reset()
    for cls in computed:
        _link(inference, cls)


def _link(inference: Inference, cls: Class) -> None:
    for expr in cls.record.bases:
        while type(expr) is ir.Subscript:
            expr = expr.container
        values = inference.infer(cls.module, expr)
        outside = [value for value in values if type(value) is Outside]
        if outside and len(outside) == len(values):
            cls.link(outside[0].name or "?", guessed=False)
        else:
            base = _choose_base(inference.hierarchy, cls, values)
            cls.link(base, guessed=values != (base,))
    inference.hierarchy.bases_changed(cls)


def _choose_base(hierarchy: Hierarchy, cls: Class, values: Values) -> Class | str:
    """The one class among the values, or else their nearest common ancestor, or else "?"."""
    options = [value.cls if isinstance(value, AnySubclass) else value for value in values]
    classes = [base for base in options if isinstance(base, Class) and not _inherits(base, cls)]
    if not classes:
        return "?"
    if len(values) == 1 and classes[0] is values[0]:
        return classes[0]
    common = [
        ancestor
        for ancestor in hierarchy.lineage(classes[0])
        if all(ancestor in hierarchy.lineage(other) for other in classes)
    ]
    return common[0] if common else "?"


def _is_plain_name(expr: ir.Expr) -> bool:
    while type(expr) is ir.Attr or type(expr) is ir.Subscript:
        expr = expr.owner if isinstance(expr, ir.Attr) else expr.container
    return type(expr) in (ir.Import, ir.ClassRef, ir.Global)


def _inherits(cls: Class, ancestor: Class) -> bool:
    return cls is ancestor or any(
        isinstance(base, Class) and _inherits(base, ancestor) for base in cls.bases
    )
