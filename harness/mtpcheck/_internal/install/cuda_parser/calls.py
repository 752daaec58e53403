"""Lowers calls of functions, methods, constructors and lambdas, and launches of kernels."""

from mtpcheck._internal.install.cuda_parser.cpp_types import (
    Node,
    UnknownConstructError,
    element_of,
    is_array,
    is_function,
    is_lambda,
    is_pointer,
    is_reference,
    is_same_record,
    is_scalar,
    name_of,
    referent,
)
from mtpcheck._internal.install.cuda_parser.expressions import (
    ZERO,
    memory,
    owner_of,
    refuse_effects_of,
    takes_temporaries,
    unwrapped,
)
from mtpcheck._internal.install.cuda_parser.initialisers import allocation, copy, elements
from mtpcheck._internal.install.cuda_parser.libclang import (
    Cursor,
    Type,
    child_of_kind,
    constant,
    initialiser,
    kind_name,
    operands,
)
from mtpcheck._internal.install.cuda_parser.records import (
    innermost,
    members_of,
    own_constructors,
    refuse_hidden_copies,
)
from mtpcheck._internal.install.cuda_parser.unit import is_library
from mtpcheck._internal.install.cuda_parser.variables import Variables

_CONFIGURE_LAUNCH = ("cudaConfigureCall", "__cudaPushCallConfiguration")
_METHODS = ("CXX_METHOD", "CONVERSION_FUNCTION")
_FUNCTIONS = ("FUNCTION_DECL", *_METHODS)


class Calls(Variables):
    def function_address(self, function: Cursor) -> Node:
        definition = function.get_definition()
        if definition is None:
            return ["external", function.spelling, function.mangled_name]
        return ["function", self.unit.register(definition)]

    def call(self, cursor: Cursor) -> Node:
        callee, children = cursor.referenced, operands(cursor)
        if callee is not None and kind_name(callee) == "CONSTRUCTOR":
            return self.construct(cursor, is_cleared=callee.is_default_method())
        if callee is not None and callee.spelling in ("__builtin_inff", "__builtin_nanf"):
            return ["const", "f32", constant(cursor)]
        given = list(cursor.get_arguments())
        if len(children) > 1 and children[1].spelling in _CONFIGURE_LAUNCH:
            return self._launch(children[0], children[1], given)
        if len(children) == len(given) == 1 and is_same_record(given[0].type, cursor.type):
            # Libclang shows the copy of a temporary as a call with no callee.
            return self.value(given[0])
        if callee is not None and kind_name(callee) == "DESTRUCTOR":
            raise UnknownConstructError("the call of a destructor")
        name = unwrapped(children[0])
        is_operator = bool(given) and children[0].extent == given[0].extent
        if not is_operator and _function_named_by(name) is None:
            return self._call_through_pointer(children[0], given)
        if kind_name(callee) not in _METHODS or callee.is_static_method():
            if not is_operator and kind_name(name) == "MEMBER_REF_EXPR":
                refuse_effects_of(owner_of(name))
            return self._call(callee, [], given)
        owner = given.pop(0) if is_operator else owner_of(name)
        return self._call_method(callee, self.value(owner) if owner else self.this, given)

    def _call_method(self, method: Cursor, owner: Node, given: list[Cursor]) -> Node:
        cpp_type = method.semantic_parent.type
        if is_lambda(cpp_type):
            if kind_name(method) == "CONVERSION_FUNCTION":
                return owner
            arguments = self._arguments(method, given)
            return _call_node(method.result_type, owner, arguments)
        if method.spelling != "operator=" or not method.is_default_method():
            return self._call(method, [owner], given)
        if name_of(cpp_type) == "object":
            return ["builtin", "assign", "object", None, [], [owner, self.value(given[0])]]
        refuse_hidden_copies(cpp_type, assigns=True)
        return copy(cpp_type, owner, self.value(given[0]))

    def _call(self, callee: Cursor, owner: list[Node], given: list[Cursor]) -> Node:
        result = callee.result_type
        if callee.get_definition() is not None or not is_library(callee):
            arguments = [*owner, *self._arguments(callee, given)]
            return _call_node(result, self.function_address(callee), arguments)
        name = (child_of_kind(callee, "ANNOTATE_ATTR") or callee).spelling
        arguments = [*owner, *self._arguments(callee, given, for_builtin=True)]
        if name.startswith("item"):
            item = ["item", name_of(result), *self._items_and_index(name, arguments)]
            return item if is_scalar(result) else ["load", item]
        pointee = name_of(element_of(result)) if is_pointer(result) else None
        types = ["object"] * len(owner) + [name_of(p.type) for p in callee.get_arguments()]
        if name in ("list.of", "list.filled", "list.append") and "bytes" in types:
            raise UnknownConstructError("a container of structs")
        return ["builtin", name, name_of(result), pointee, types, arguments]

    def _items_and_index(self, name: str, arguments: list[Node]) -> list[Node]:
        if name == "item.first":
            return [*arguments, ZERO]
        if name == "item.last":
            keep, items = self.kept(arguments[0])
            count = ["builtin", "list.size", "i64", None, ["object"], [items]]
            return [["sequence", [keep, items]], ["binary", "-", "i64", count, ["const", "i64", 1]]]
        return arguments

    def _call_through_pointer(self, pointer: Cursor, given: list[Cursor]) -> Node:
        function = _function_type(pointer)
        arguments = self._typed_arguments(function, given)
        return _call_node(function.get_result(), self.value(pointer), arguments)

    def _typed_arguments(self, function: Type, given: list[Cursor]) -> list[Node]:
        return [
            self.initial_value(argument, cpp_type)
            for cpp_type, argument in zip(function.argument_types(), given, strict=False)
        ]

    def _arguments(
        self, callee: Cursor, given: list[Cursor], for_builtin: bool = False
    ) -> list[Node]:
        """Lower a call's arguments.

        A built-in function gets a scalar by value even if it is declared to take a constant
        reference.
        """
        parameters, nodes = list(callee.get_arguments()), []
        for parameter, written in zip(parameters, given, strict=False):
            cpp_type, argument = parameter.type, _or_default(written, parameter)
            is_read = for_builtin and is_reference(cpp_type) and takes_temporaries(cpp_type)
            if is_read or (is_array(cpp_type) and not is_reference(cpp_type)):
                nodes.append(self.value(argument))
            else:
                nodes.append(self.initial_value(argument, cpp_type))
        return nodes + [self.value(extra) for extra in given[len(parameters) :]]

    def _launch(self, kernel: Cursor, configuration: Cursor, given: list[Cursor]) -> Node:
        settings = self._arguments(configuration.referenced, list(configuration.get_arguments()))
        if (function := _function_named_by(unwrapped(kernel))) is not None:
            arguments = self._arguments(function, given)
        else:
            arguments = self._typed_arguments(_function_type(kernel), given)
        return ["launch", self.value(kernel), settings[:3], arguments]

    def construct(self, cursor: Cursor, is_cleared: bool) -> Node:
        cpp_type, constructor, given = cursor.type, cursor.referenced, list(cursor.get_arguments())
        is_copy = constructor.is_copy_constructor() or constructor.is_move_constructor()
        if name_of(cpp_type) == "object":
            if is_copy:
                return ["builtin", "copy", "object", None, [], [self.value(given[0])]]
            return self._call(constructor, [], given)
        if is_copy and constructor.is_default_method():
            refuse_hidden_copies(cpp_type)
            return copy(cpp_type, allocation(cpp_type), self.value(given[0]))
        start, address = self.kept(allocation(cpp_type, is_cleared))
        steps: list[Node] = []
        for part in elements(cpp_type, address):
            if constructor.is_default_method() or (not given and _is_empty(constructor)):
                steps += self.default_members(innermost(cpp_type), part)
            else:
                steps.append(self._call(constructor, [part], given))
            if not steps:
                break
        return ["sequence", [start, *steps, address]]

    def call_default_constructor(self, cpp_type: Type, address: Node) -> list[Node]:
        """Lower the default construction of a struct.

        This is refused for an instance of a template whose constructor is never called explicitly,
        because libclang then has no cursor for that constructor.
        """
        for member in members_of(cpp_type):
            if kind_name(member) == "CONSTRUCTOR" and not list(member.get_arguments()):
                if member not in own_constructors(cpp_type) or _is_empty(member):
                    return self.default_members(cpp_type, address)
                if member.semantic_parent == referent(cpp_type).get_declaration():
                    return [self._call(member, [address], [])]
        raise UnknownConstructError(f"how to construct a member of the type {cpp_type.spelling}")


def _function_named_by(name: Cursor) -> Cursor | None:
    is_name = kind_name(name) in ("DECL_REF_EXPR", "MEMBER_REF_EXPR")
    function = name.referenced if is_name else None
    return function if function is not None and kind_name(function) in _FUNCTIONS else None


def _function_type(pointer: Cursor) -> Type:
    cpp_type = element_of(pointer.type) if is_pointer(pointer.type) else pointer.type
    if not is_function(cpp_type):
        raise UnknownConstructError("a call of something that is not a function")
    return referent(cpp_type)


def _or_default(argument: Cursor, parameter: Cursor) -> Cursor:
    """Return the argument, or the parameter's default if the call omits the argument.

    Libclang shows an omitted argument as an expression with no source location.
    """
    if kind_name(argument) != "UNEXPOSED_EXPR" or argument.extent.start.file is not None:
        return argument
    if (default := initialiser(parameter)) is None:
        raise UnknownConstructError(f"the default value of {parameter.spelling}")
    return default


def _is_empty(constructor: Cursor) -> bool:
    definition = constructor.get_definition()
    if definition is None or operands(definition):
        return False
    body = child_of_kind(definition, "COMPOUND_STMT")
    return body is not None and not list(body.get_children())


def _call_node(result: Type, function: Node, arguments: list[Node]) -> Node:
    if is_reference(result):
        name = "object" if name_of(result) == "object" else "ptr"
        return memory(result, ["call", name, function, arguments])
    return ["call", name_of(result), function, arguments]
