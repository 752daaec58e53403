"""Decides whether a module of the tree may have a name."""

import sys
from pathlib import Path

from mtpcheck._internal.static.index.entities import Function, Module
from mtpcheck._internal.static.infer.program import Program
from mtpcheck._internal.static.infer.values import ContainerLiteral, Outside, Unknown
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.parse.read_statements import SYS_MODULES

# The name endings of the modules that a build commonly generates.
_GENERATED = ("version", "_pb2", "_pb2_grpc")


class ModuleMembers:
    """Answers in two steps: `declares` is quick, and `may_have` searches the tree."""

    def __init__(self, program: Program) -> None:
        self._program, self._index = program, program.index

    def declares(self, module: Module, name: str) -> bool:
        return (
            not module.was_read
            or module.global_named(name) is not None
            or self._index.submodule(module, name) is not None
            or name in self._index.declarations
        )

    def may_have(self, module: Module, name: str) -> bool:
        return (
            self._may_define(module, name, set())
            or self._is_set_from_outside(module, name)
            or self._may_be_exported_by_decorator(module)
        )

    def _may_be_exported_by_decorator(self, module: Module) -> bool:
        """Whether the file uses a decorator that sets names on some module of `sys.modules`."""
        return any(
            type(target := ir.unwrap(write.target)) is ir.Subscript
            and ir.last_name(target.container) == "modules"
            for decoration in module.flow.decorations
            for value in self._program.inference.infer(module, ir.without_call(decoration.callee))
            if isinstance(function := getattr(value, "function", value), Function)
            for write in function.module.indirect_writes()
        )

    def _may_define(self, module: Module, name: str, visited: set[Module]) -> bool:
        visited.add(module)
        if self.declares(module, name) or self._fills_itself(module):
            return True
        if module.global_named("__getattr__") and self._hook_may_return(module, name):
            return True
        sources = [self._index.find(module, s.level, s.dotted) for s in module.star_imports()]
        return any(
            source is None or (source not in visited and self._may_define(source, name, visited))
            for source in sources
        )

    @staticmethod
    def _fills_itself(module: Module) -> bool:
        """Whether a module computes its globals, or replaces itself in `sys.modules`."""
        if any(map(module.has_call_named, ("globals", "locals", "vars", "exec", "global_enum"))):
            return True
        if module.stores_key(SYS_MODULES) or module.global_named("__path__"):
            return True
        return any(
            type(ir.unwrap(write.target)) not in (ir.SelfRef, ir.ClsRef, ir.Param, ir.ClassRef)
            and type(write.name) is not ir.Const
            for write in module.indirect_writes()
        )

    def _hook_may_return(self, module: Module, name: str) -> bool:
        """False if the module's `__getattr__` only looks names up in tables that lack this one."""
        hook = module.global_named("__getattr__")
        if type(hook) is not ir.FunctionRef or module.mentions(name):
            return True
        for returned in module.function(hook.number).record.returned():
            lookup = ir.without_call(returned)
            if type(lookup) is not ir.Subscript or type(ir.unwrap(lookup.key)) is not ir.Param:
                return True
            table = ir.unwrap(module.global_named(ir.last_name(lookup.container)) or ir.UNKNOWN)
            if type(table) is not ir.Dict or any(type(key) is not ir.Const for key in table.keys):
                return True
        return False

    def _is_set_from_outside(self, module: Module, name: str) -> bool:
        infer = self._program.inference.infer
        targets = [
            (writer, write.target)
            for writer in self._index.assigners[name]
            for write in writer.writes_to(name)
        ]
        targets += [
            (writer, write.target)
            for writer in self._index.indirect_assigners[name]
            for write in writer.indirect_writes()
            if ir.is_constant(write.name, name)
        ]
        if any(
            value is module or isinstance(value, (Unknown, Outside, ContainerLiteral))
            for writer, target in targets
            for value in infer(writer, target)
        ):
            return True
        return any(
            type(write.name) is not ir.Const and module in infer(writer, write.target)
            for writer in self._index.indirect_assigners[ir.ANY_NAME]
            for write in writer.indirect_writes()
            if type(ir.unwrap(write.target)) not in (ir.SelfRef, ir.ClsRef)
        )

    def may_be_built(self, reader: Module, attribute: ir.Attr, package: Module) -> bool:
        """Whether a name in a package may be a module that is compiled or generated."""
        name = attribute.name
        if not package.path.endswith("__init__.py"):
            return False
        if name.startswith("_") or name.endswith(_GENERATED):
            return True
        if any(
            type(callee := ir.unwrap(call.callee)) is ir.Attr and callee == attribute
            for call in reader.calls_named(name)
        ):
            return False
        is_function_elsewhere = self._index.is_callable[name] and not any(
            ir.last_name(read.owner) == name for read, *_ in reader.flow.attribute_reads
        )
        return not name[0].isupper() and not is_function_elsewhere

    def may_be_another(self, reader: Module, imported: ir.Expr, found: Module) -> bool:
        """Whether an import may find something other than `found`, depending on `sys.path`."""
        root = ir.root_of(imported)
        if type(root) is not ir.Import or root.level:
            return False
        top = root.dotted.partition(".")[0]
        if (first := self._index.find(reader, 0, top)) is None or top in sys.stdlib_module_names:
            return True
        beside = self._index.find(reader, 1, top)
        if first.path.endswith("__init__.py"):
            return beside not in (None, first) and not self._index.in_package(reader)
        return beside is not first and Path(found.path).stem == top
