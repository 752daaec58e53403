"""Lowers whole functions, constructors and lambdas."""

from itertools import pairwise
from typing import Any

from mtpcheck._internal.install.cuda_parser.cpp_types import (
    Node,
    UnknownConstructError,
    is_array,
    is_pointer,
    is_reference,
    name_of,
    referent,
)
from mtpcheck._internal.install.cuda_parser.expressions import VARIABLES, field_of, loaded
from mtpcheck._internal.install.cuda_parser.initialisers import allocation, copy
from mtpcheck._internal.install.cuda_parser.libclang import (
    Cursor,
    Identity,
    Type,
    child_of_kind,
    descendants,
    kind_name,
    operands,
)
from mtpcheck._internal.install.cuda_parser.records import (
    fields_of,
    is_union,
    refuse_hidden_copies,
)
from mtpcheck._internal.install.cuda_parser.statements import Statements, refusing_surprises
from mtpcheck._internal.install.cuda_parser.unit import Unit


def lower_function(unit: Unit, function: Cursor) -> dict[str, Any]:
    """Return a function as plain data. If it cannot be lowered, the data holds only the reason."""
    name = unit.without_root(function.spelling)
    facts = {"name": name, "path": unit.path(function), "line": function.location.line}
    facts["symbol"] = function.mangled_name if kind_name(function) == "FUNCTION_DECL" else None
    try:
        with refusing_surprises():
            if unit.unlisted_header:
                header = unit.unlisted_header
                raise UnknownConstructError(f"an #include whose file a macro names ({header})")
            if problem := unit.damage.problem_in(function):
                facts["line"] = problem.line
                raise UnknownConstructError(f"C++ that cannot be read ({problem.message})")
            facts |= _Function(unit, function).lowered()
    except UnknownConstructError as unknown:
        facts["refused"] = unit.without_root(str(unknown))
    return facts


class _Function(Statements):
    def __init__(self, unit: Unit, function: Cursor) -> None:
        super().__init__(unit, function)
        self.result_type = function.result_type

    def lowered(self) -> dict[str, Any]:
        function, kind = self.function, kind_name(self.function)
        has_this = kind != "FUNCTION_DECL" and not function.is_static_method()
        parameters = list(function.get_arguments())
        slots = [0] * has_this + [self.slot_for(parameter) for parameter in parameters]
        body = child_of_kind(function, "COMPOUND_STMT")
        if body is None:
            has_handler = child_of_kind(function, "CXX_TRY_STMT") is not None
            reason = "is a try statement" if has_handler else "has no body"
            raise UnknownConstructError(f"the function {function.spelling}, which {reason}")
        steps = self._member_initialisers() if kind == "CONSTRUCTOR" else []
        # Each thread gets its own copy of a struct that is passed to a kernel by value.
        if child_of_kind(function, "CUDAGLOBAL_ATTR"):
            steps = [self._copy_of(p, p.type) for p in parameters if _is_changeable_struct(p.type)]
        return {
            "parameters": slots,
            "parameter_types": [
                self.unit.without_root(_parameter_type(p.type)) for p in parameters
            ],
            "body": [*([[], ["do", step]] for step in steps), *self.block(body)],
            "slots": self.slots,
        }

    def _member_initialisers(self) -> list[Node]:
        cpp_type = self.function.semantic_parent.type
        written = {
            Identity(member.referenced): value
            for member, value in pairwise(self.function.get_children())
            if kind_name(member) == "MEMBER_REF"
        }
        if len(written) != len(operands(self.function)):
            raise UnknownConstructError("a constructor that calls another")
        steps, needs_defaults = [], not (written and is_union(cpp_type))
        for field in fields_of(cpp_type):
            if (value := written.pop(Identity(field), None)) is not None:
                target = field_of(self.this, field, cpp_type)
                steps.append(self.initialise(field.type, target, value))
            elif needs_defaults:
                steps += self.default_field(cpp_type, self.this, field)
        if written:
            raise UnknownConstructError("a constructor that sets a member of an anonymous union")
        return steps

    def closure(self, cursor: Cursor) -> Node:
        """Lower a lambda. It shares its function's slots, except for captures by copy."""
        method = child_of_kind(cursor.type.get_declaration(), "CXX_METHOD")
        if method is None:
            raise UnknownConstructError("a lambda with an auto parameter")
        outer = self.meanings, self.result_type
        self.meanings = dict(self.meanings)
        try:
            steps = self._captures(cursor)
            if steps and not method.is_const_method():
                raise UnknownConstructError("a mutable lambda that captures by copy")
            children, self.result_type = list(cursor.get_children()), method.result_type
            slots = [self.slot_for(c) for c in children if kind_name(c) == "PARM_DECL"]
            return ["sequence", [*steps, ["lambda", slots, self.block(children[-1])]]]
        finally:
            self.meanings, self.result_type = outer

    def _captures(self, cursor: Cursor) -> list[Node]:
        """Lower a lambda's captures.

        Libclang gives the lambda a field for each capture, at the location of the variable's first
        use.
        """
        names = [
            part
            for part in descendants(cursor)
            if kind_name(part) in ("VARIABLE_REF", "DECL_REF_EXPR")
            and kind_name(part.referenced or part) in VARIABLES
        ]
        declarations, copies = [], []
        for field in cursor.type.get_fields():
            found = (name.referenced for name in names if name.location == field.location)
            variable = next(found, None)
            if variable is None:
                if not is_pointer(field.type):  # A pointer is the captured `this`.
                    raise UnknownConstructError(f"a lambda that captures {field.type.spelling}")
            elif variable.location == field.location:  # an init-capture, as in `[n = 1]`
                declarations.append(self.declare(variable))
            elif not is_reference(field.type):
                copies.append((variable, field.type))
        return [*declarations, *(self._copy_of(*copied) for copied in copies)]

    def _copy_of(self, variable: Cursor, cpp_type: Type) -> Node:
        """Return the step that copies a variable, and rebind the variable's name to the copy."""
        meaning, name = self.variable(variable), name_of(cpp_type)
        value = loaded(meaning)
        if name == "object":
            value = ["builtin", "copy", "object", None, [], [value]]
        elif name == "bytes" and value is meaning:
            refuse_hidden_copies(cpp_type)
            value = copy(cpp_type, allocation(cpp_type, name=variable.spelling), value)
        else:
            name = meaning[1]
            slot = self.new_slot(variable.spelling, name)
            self.meanings[Identity(variable)] = ["variable", name, slot]
            return ["declare", slot, value]
        step, self.meanings[Identity(variable)] = self.kept(value)
        return step


def _is_changeable_struct(cpp_type: Type) -> bool:
    is_struct = name_of(cpp_type) == "bytes" and not is_array(cpp_type)
    is_constant = cpp_type.get_canonical().is_const_qualified()
    return is_struct and not is_reference(cpp_type) and not is_constant


def _parameter_type(cpp_type: Type) -> str:
    """Name a parameter's type. A class gets its C++ name, so that a caller can convert to it."""
    if is_array(cpp_type):
        return "ptr"
    if name_of(cpp_type) == "object":
        return str(referent(cpp_type).spelling).removeprefix("const ")
    return f"{name_of(cpp_type)}&" if is_reference(cpp_type) else name_of(cpp_type)
