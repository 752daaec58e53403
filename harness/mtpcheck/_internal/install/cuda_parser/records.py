"""Answers questions about structs. Base classes and destructors are refused."""

from clang.cindex import conf

from mtpcheck._internal.install.cuda_parser.cpp_types import (
    UnknownConstructError,
    element_of,
    is_array,
    is_record,
    is_same_record,
    referent,
)
from mtpcheck._internal.install.cuda_parser.libclang import (
    Cursor,
    Type,
    has_written_initialiser,
    is_anonymous_member,
    kind_name,
    operands,
)

_MEMBERS = (
    *("CXX_BASE_SPECIFIER", "FIELD_DECL", "CONSTRUCTOR", "DESTRUCTOR"),
    *("CXX_METHOD", "FUNCTION_TEMPLATE"),
)


def members_of(cpp_type: Type) -> list[Cursor]:
    """Return a struct's member declarations. For a template's instance, return the template's."""
    declaration = referent(cpp_type).get_declaration()
    while declaration is not None:
        children = (declaration.get_definition() or declaration).get_children()
        if members := [child for child in children if kind_name(child) in _MEMBERS]:
            return members
        declaration = conf.lib.clang_getSpecializedCursorTemplate(declaration)
    return []


def refuse_base_classes(cpp_type: Type) -> None:
    if any(kind_name(member) == "CXX_BASE_SPECIFIER" for member in members_of(cpp_type)):
        raise UnknownConstructError(f"the base class of {referent(cpp_type).spelling}")


def fields_of(cpp_type: Type) -> list[Cursor]:
    """Return the fields of a struct that is being made, and refuse one that is not plain data."""
    refuse_base_classes(cpp_type)
    for member in members_of(cpp_type):
        if kind_name(member) == "DESTRUCTOR" and not member.is_default_method():
            raise UnknownConstructError(f"the destructor of {cpp_type.spelling}")
    return list(referent(cpp_type).get_fields())


def own_constructors(cpp_type: Type) -> list[Cursor]:
    """Return a struct's user-defined constructors. A struct without any is an aggregate."""
    name = referent(cpp_type).get_declaration().spelling
    return [
        member
        for member in members_of(cpp_type)
        if (kind_name(member) == "CONSTRUCTOR" and not member.is_default_method())
        or (kind_name(member) == "FUNCTION_TEMPLATE" and member.spelling.split("<")[0] == name)
        if not member.is_deleted_method()
    ]


def refuse_hidden_copies(cpp_type: Type, assigns: bool = False) -> None:
    """Refuse a bytewise copy of a struct if it, or a member, has user-defined copy or move code."""
    cpp_type = innermost(cpp_type)
    if not is_record(cpp_type):
        return
    for member in members_of(cpp_type):
        if assigns:
            copies = member.is_copy_assignment_operator_method()
            copies = copies or member.is_move_assignment_operator_method()
        else:
            copies = member.is_copy_constructor() or member.is_move_constructor()
        if copies and not member.is_default_method() and not member.is_deleted_method():
            raise UnknownConstructError(f"how a member of the type {cpp_type.spelling} is copied")
    for field in fields_of(cpp_type):
        refuse_hidden_copies(field.type, assigns)


def innermost(cpp_type: Type) -> Type:
    """Return what an array of any rank holds, or else the type itself."""
    while is_array(cpp_type):
        cpp_type = element_of(cpp_type)
    return referent(cpp_type)


def is_union(cpp_type: Type) -> bool:
    return kind_name(referent(cpp_type).get_declaration()) == "UNION_DECL"


def default_value(field: Cursor) -> Cursor | None:
    """Return a field's default initialiser, or None.

    The field's child expressions also include array lengths and template arguments.
    """
    values = operands(field)
    return values[-1] if values and has_written_initialiser(field) else None


def offset_of(field: Cursor, owner: Type | None) -> int:
    """Return a field's offset in `owner`, or else in the nearest struct around it with a name.

    Libclang hides the step from a struct to an anonymous struct or union in it.
    """
    bits, record = field.get_field_offsetof(), field.semantic_parent
    if field.is_bitfield():
        raise UnknownConstructError(f"the bit field {field.spelling}")
    if bits < 0:
        raise UnknownConstructError(f"the layout of {record.spelling}")
    if field.type.get_align() > record.type.get_align() or bits // 8 % field.type.get_align():
        raise UnknownConstructError(f"the packed struct {record.spelling}")
    if not is_anonymous_member(record) or (owner and is_same_record(owner, record.type)):
        return int(bits) // 8
    for holder in record.semantic_parent.type.get_fields():
        if is_same_record(holder.type, record.type):
            return int(bits) // 8 + offset_of(holder, owner)
    raise UnknownConstructError("an anonymous union outside a struct")
