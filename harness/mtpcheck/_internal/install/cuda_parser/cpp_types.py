"""Maps C++ types to the few that the interpreter tells apart."""

from typing import Any

from mtpcheck._internal.install.cuda_parser.libclang import Type

#: One node of a lowered function. See `worker/kernels/cuda/__init__.py`.
Node = list[Any]

# The keys are the numbers of libclang's type kinds. Its bindings lack names for 16-bit floats.
_NAMES = {
    2: "void",
    3: "bool",
    4: "u8",
    5: "u8",
    8: "u16",
    9: "u32",
    10: "u64",
    11: "u64",
    13: "i8",
    14: "i8",
    16: "i16",
    17: "i32",
    18: "i64",
    19: "i64",
    21: "f32",
    22: "f64",
    32: "f16",
    24: "ptr",
    101: "ptr",
    111: "object",
    112: "bytes",
    114: "bytes",
}
_LAST_BUILTIN, _POINTER, _RECORD, _ENUM, _FUNCTION = 40, 101, 105, 106, 111
_REFERENCES, _ARRAYS = (103, 104), (112, 114)
_NO_VALUE = ("void", "bytes", "object")


class UnknownConstructError(Exception):
    """The source has a construct that cannot be lowered. This is an error only if it is reached."""


def name_of(cpp_type: Type) -> str:
    """Return a type's name in the interpreter: such as "i32", "ptr", "void", "bytes" or "object".

    An array or a struct is "bytes", and an expression of that type yields its address. An "object"
    is represented by a Python object. A reference has the name of the type that it refers to.
    """
    cpp_type = referent(cpp_type)
    kind = cpp_type._kind_id
    if kind in _NAMES:
        return _NAMES[kind]
    if kind == _ENUM:
        return name_of(cpp_type.get_declaration().enum_type)
    if kind == _RECORD:
        first_field = next(iter(cpp_type.get_fields()), None)
        is_opaque = first_field is not None and first_field.spelling == "__opaque"
        return "object" if is_opaque or is_lambda(cpp_type) else "bytes"
    if cpp_type.spelling.endswith("__bf16"):  # Libclang gives it no kind.
        return "bf16"
    raise UnknownConstructError(f"the type {cpp_type.spelling}")


def value_name(cpp_type: Type) -> str:
    """Like `name_of`, but an array or a function counts as the pointer that it decays to."""
    return "ptr" if is_array(cpp_type) or is_function(cpp_type) else name_of(cpp_type)


def is_scalar(cpp_type: Type) -> bool:
    return name_of(cpp_type) not in _NO_VALUE


def is_lambda(cpp_type: Type) -> bool:
    return bool(cpp_type.get_canonical().spelling.removeprefix("const ").startswith("(lambda at"))


def is_reference(cpp_type: Type) -> bool:
    return cpp_type.get_canonical()._kind_id in _REFERENCES


def is_pointer(cpp_type: Type) -> bool:
    return bool(referent(cpp_type)._kind_id == _POINTER)


def is_array(cpp_type: Type) -> bool:
    return referent(cpp_type)._kind_id in _ARRAYS


def is_record(cpp_type: Type) -> bool:
    return bool(referent(cpp_type)._kind_id == _RECORD)


def is_same_record(first: Type, second: Type) -> bool:
    """Say whether two types are one struct or class, with or without `const`."""
    if not is_record(first) or not is_record(second):
        return False
    return bool(referent(first).get_declaration() == referent(second).get_declaration())


def is_function(cpp_type: Type) -> bool:
    return bool(referent(cpp_type)._kind_id == _FUNCTION)


def referent(cpp_type: Type) -> Type:
    if cpp_type._kind_id <= _LAST_BUILTIN and cpp_type._kind_id in _NAMES:
        return cpp_type
    cpp_type = cpp_type.get_canonical()
    return cpp_type.get_pointee() if cpp_type._kind_id in _REFERENCES else cpp_type


def element_of(cpp_type: Type) -> Type:
    """Return what a pointer points to, or what an array holds."""
    cpp_type = referent(cpp_type)
    return cpp_type.get_array_element_type() if is_array(cpp_type) else cpp_type.get_pointee()


def size_of(cpp_type: Type) -> int:
    name = name_of(cpp_type)
    size: int = 1 if name == "void" else referent(cpp_type).get_size()
    if size < 0 or name == "object":
        raise UnknownConstructError(f"{cpp_type.spelling} in memory")
    return size


def converted(node: Node, source: str, target: str) -> Node:
    if source != target and (source in _NO_VALUE or target in _NO_VALUE):
        raise UnknownConstructError("a conversion that libclang does not show")
    return node if source == target else ["cast", source, target, node]


def promoted(name: str) -> str:
    """Return the type in which C++ computes with a value of this type."""
    return "i32" if name in ("bool", "i8", "u8", "i16", "u16") else name
