"""Assignments to a field of a NamedTuple or of a frozen dataclass."""

from collections.abc import Iterator

from mtpcheck.checks._notes import code, reached_if, scope_name
from mtpcheck.results._model import Finding, Note
from mtpcheck.source import _ir as ir
from mtpcheck.source._conditions import catches, platforms_of
from mtpcheck.source._entities import Class, Instance, Module
from mtpcheck.source._program import Program
from mtpcheck.source._values import NULL, Unknown

_EXPECTED = ("AttributeError", "FrozenInstanceError")


def frozen_findings(program: Program, module: Module) -> Iterator[Finding]:
    for write in map(ir.Write._make, module.flow.writes):
        if write.field is None or not write.span[0]:
            continue
        owners = [v for v in program.inference.infer(module, write.target) if v != NULL]
        frozen = [
            v.cls for v in owners if type(v) is Instance and _refuses(program, v, write.field)
        ]
        known = [value for value in owners if not isinstance(value, Unknown)]
        if frozen and len(frozen) == len(known):
            yield from _finding(program, module, write, frozen[0])
    for cls in module.classes:
        for name in cls.record.attributes:
            for store in cls.stores(name) if _refuses(program, cls.instance, name) else ():
                method = module.function(store.function)
                on_class = "classmethod" in method.decorators or method.name == "__init_subclass__"
                if (
                    not store.partial
                    and not on_class
                    and store.value[0:2] != (ir.TYPED, ir.UNKNOWN)
                ):
                    span = (store.line, 0, store.line, 10_000)
                    write = ir.Write((), name, (), False, span, store.function, store.guard)
                    yield from _finding(program, module, write, cls)


def _refuses(program: Program, instance: Instance, name: str) -> bool:
    cls, constructors = instance.cls, program.callees.constructors
    for each in program.hierarchy.lineage(cls):
        fields = constructors.fields(each)
        if fields and fields.frozen and not program.hierarchy.owner(cls, "__setattr__"):
            # A plain subclass may add attributes of its own.
            is_field = any(field[0] == name for field in each.record.fields)
            return is_field or (each is cls and (instance.exact or not cls.subclasses))
    return False


def _finding(program: Program, module: Module, write: ir.Write, cls: Class) -> Iterator[Finding]:
    if catches(write.guard, *_EXPECTED) or not platforms_of(write.guard):
        return
    relative = program.index.relative
    is_tuple = "NamedTuple" in program.hierarchy.outside_names(cls)
    kind, replace = ("a NamedTuple", "._replace()") if is_tuple else ("frozen", "replace()")
    yield Finding(
        "calls",
        "frozen-field",
        "error",
        f"'{write.field}' is assigned to, but {cls.name} is {kind}: {code(module, write.span)}",
        relative(module.path),
        write.span[0],
        subject=f"{scope_name(module, write.function)}: {cls.name}.{write.field}",
        notes=(
            Note("defined at", "", relative(cls.module.path), cls.record.line),
            *reached_if(module, write.guard),
            Note("fix", f"build a new one with {replace}, and store that"),
        ),
    )
