"""Lowers calls of functions, methods, constructors and lambdas, and launches of kernels."""

from mtpcheck._internal.install.cuda_parser.cpp_types import (
    Node,
    UnknownConstructError,
    element_of,
    fields_of,
    is_array,
    is_lambda,
    is_pointer,
    is_reference,
    is_scalar,
    name_of,
    referent,
    size_of,
)
from mtpcheck._internal.install.cuda_parser.expressions import memory, shifted
from mtpcheck._internal.install.cuda_parser.libclang import (
    Cursor,
    Type,
    child_of_kind,
    constant,
    kind_name,
    operands,
)
from mtpcheck._internal.install.cuda_parser.unit import is_library
from mtpcheck._internal.install.cuda_parser.variables import Variables, allocation, copy

_CONFIGURE_LAUNCH = ("cudaConfigureCall", "__cudaPushCallConfiguration")
_METHODS = ("CXX_METHOD", "CONVERSION_FUNCTION")
_FUNCTIONS = ("FUNCTION_DECL", *_METHODS)


class Calls(Variables):
    def function_address(self, function: Cursor) -> Node:
        definition = function.get_definition()
        if definition is None:
            return ["external", function.spelling]
        return ["function", self.unit.register(definition)]

    def call(self, cursor: Cursor) -> Node:
        callee, children = cursor.referenced, operands(cursor)
        if callee is not None and kind_name(callee) == "CONSTRUCTOR":
            return self._construct(cursor, callee)
        if len(children) > 1 and children[1].spelling in _CONFIGURE_LAUNCH:
            return self._launch(cursor, children[0], children[1])
        if callee is None or kind_name(callee) not in _FUNCTIONS:
            # The copy of a temporary is shown as a call of nothing.
            if len(children) == 1 and referent(children[0].type) == referent(cursor.type):
                return self.value(children[0])
            raise UnknownConstructError("a call through a pointer")
        given = list(cursor.get_arguments())
        owner: list[Node] = []
        if kind_name(callee) in _METHODS and not callee.is_static_method():
            if len(given) > len(list(callee.get_arguments())):  # An operator lists its owner.
                owner = [self.value(given.pop(0))]
            else:
                owner = [self._owner(children[0])]
            if is_lambda(callee.semantic_parent.type):
                return _result(
                    callee,
                    ["invoke", _result_name(callee), owner[0], self._arguments(callee, given)],
                )
            if callee.spelling == "operator=" and callee.is_default_method():
                return self._assign(callee.semantic_parent.type, owner[0], given[0])
        return self._call(callee, owner, given)

    def _owner(self, member: Cursor) -> Node:
        while kind_name(member) != "MEMBER_REF_EXPR":
            member = operands(member)[-1]
        owners = operands(member)
        return self.value(owners[0]) if owners else self._cxx_this_expr(member)

    def _call(self, callee: Cursor, owner: list[Node], given: list[Cursor]) -> Node:
        arguments = [*owner, *self._arguments(callee, given)]
        if callee.get_definition() is not None or not is_library(callee):
            node = ["call", _result_name(callee), self.function_address(callee), arguments]
            return _result(callee, node)
        annotation = child_of_kind(callee, "ANNOTATE_ATTR")
        name = (annotation or callee).spelling
        result = callee.result_type
        if name == "item":
            item = ["item", name_of(result), *arguments]
            return item if is_scalar(result) else ["load", item]
        pointee = name_of(element_of(result)) if is_pointer(result) else None
        types = ["object"] * len(owner) + [name_of(p.type) for p in callee.get_arguments()]
        return ["builtin", name, name_of(result), pointee, types, arguments]

    def _arguments(self, callee: Cursor, given: list[Cursor]) -> list[Node]:
        parameters = list(callee.get_arguments())
        nodes = [
            self._argument(parameter, argument)
            for parameter, argument in zip(parameters, given, strict=False)
        ]
        return nodes + [self.value(extra) for extra in given[len(parameters) :]]

    def _argument(self, parameter: Cursor, argument: Cursor) -> Node:
        is_default = kind_name(argument) == "UNEXPOSED_EXPR" and not operands(argument)
        if is_default and (not is_scalar(argument.type) or constant(argument) is None):
            defaults = operands(parameter)
            if not defaults:
                raise UnknownConstructError(f"the default value of {parameter.spelling}")
            argument = defaults[-1]
        if is_array(parameter.type) and not is_reference(parameter.type):
            return self.value(argument)
        return self.initial_value(argument, parameter.type)

    def _launch(self, cursor: Cursor, kernel: Cursor, configuration: Cursor) -> Node:
        settings = self._arguments(configuration.referenced, list(configuration.get_arguments()))
        given = list(cursor.get_arguments())
        if cursor.referenced is not None and kind_name(cursor.referenced) == "FUNCTION_DECL":
            arguments = self._arguments(cursor.referenced, given)
        else:
            arguments = list(map(self.value, given))
        return ["launch", self.value(kernel), settings[:3], arguments]

    def _assign(self, cpp_type: Type, target: Node, source: Cursor) -> Node:
        if name_of(cpp_type) == "object":
            return ["builtin", "assign", "object", None, [], [target, self.value(source)]]
        return copy(cpp_type, target, self.value(source))

    def _construct(self, cursor: Cursor, constructor: Cursor) -> Node:
        cpp_type, given = cursor.type, list(cursor.get_arguments())
        is_copy = constructor.is_copy_constructor() or constructor.is_move_constructor()
        if name_of(cpp_type) == "object":
            if is_copy:
                return ["builtin", "copy", "object", None, [], [self.value(given[0])]]
            return self._call(constructor, [], given)
        if is_copy and constructor.is_default_method():
            fields_of(cpp_type)  # A struct that is not plain data is refused here.
            return copy(cpp_type, allocation(cpp_type), self.value(given[0]))
        # `T()` and `T{}` clear a struct without a constructor of its own, and `T x;` does not.
        last_token = [token.spelling for token in cursor.get_tokens()][-1:]
        is_cleared = constructor.is_default_method() and last_token in ([")"], ["}"])
        start, address = self.new_memory(cpp_type, is_cleared)
        steps: list[Node] = []
        for part_type, part in _elements(cpp_type, address):
            if constructor.is_default_method():
                steps += self.default_members(part_type, part)
            elif not _does_nothing(constructor) or self.default_members(part_type, part):
                steps.append(self._call(constructor, [part], given))
        return ["sequence", [start, *steps, address]]

    def default_constructed(self, cpp_type: Type, address: Node) -> list[Node]:
        steps = []
        for part_type, part in _elements(cpp_type, address):
            declaration = referent(part_type).get_declaration()
            if child_of_kind(declaration, "CONSTRUCTOR") is not None:
                raise UnknownConstructError(f"a member of the type {part_type.spelling}")
            steps += self.default_members(part_type, part)
        return steps


def _elements(cpp_type: Type, address: Node) -> list[tuple[Type, Node]]:
    """Return each struct in an array, or the one struct itself. An array of scalars has none."""
    element = referent(cpp_type)
    while is_array(element):
        element = element_of(element)
    if is_scalar(element):
        return []
    offsets = range(0, size_of(cpp_type), size_of(element))
    return [(element, shifted(address, offset)) for offset in offsets]


def _does_nothing(constructor: Cursor) -> bool:
    definition = constructor.get_definition()
    body = definition and child_of_kind(definition, "COMPOUND_STMT")
    return bool(body) and not list(body.get_children()) and not operands(definition)


def _result_name(callee: Cursor) -> str:
    return "ptr" if is_reference(callee.result_type) else name_of(callee.result_type)


def _result(callee: Cursor, node: Node) -> Node:
    return memory(callee.result_type, node) if is_reference(callee.result_type) else node
