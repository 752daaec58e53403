"""Knows which attributes come from some common base classes that are outside the tree."""

import builtins
import collections
import enum
import threading
from functools import cache
from typing import Final

from mtpcheck._internal.static.infer.hierarchy import is_nn_module_base

# The public attributes of torch's `Module` and Paddle's `Layer`, and those of their private ones
# that models use. Whatever starts with one of `_NN_MODULE_PREFIXES` counts too.
_NN_MODULE: Final = frozenset(
    """
    apply astype backward bfloat16 buffers call_super_init children clear_gradients compile cpu cuda
    double dump_patches eval extra_repr float float16 forward full_name get_buffer get_extra_state
    get_parameter get_sublayer get_submodule half ipu modules mtia parameters requires_grad_
    set_dict set_extra_state set_sublayer set_submodule share_memory sublayers to to_empty train
    training type xpu zero_grad load_dict add_module add_parameter add_sublayer create_parameter
    create_tensor create_variable _apply _buffers _built _call_impl _cast_to_low_precision
    _compiled_call_impl _customized_attrs _dtype _dygraph_call_func _full_name _get_name _helper
    _init_in_dynamic_mode _loaddict_holder _modules _op_recorder _orig_mod _original_funcs
    _parameters _replicate_for_data_parallel _slow_forward _sub_layers _to_impl _transform _version
    _wrapped_call_impl _build_once _set_name_prefix _startup_program _param_names
    """.split()  # noqa: SIM905
)
_NN_MODULE_PREFIXES: Final = ("named_", "_named_", "register_", "_register_", "_non_persist")
_NN_MODULE_WORDS: Final = ("state_dict", "_hook")
_PYDANTIC: Final = frozenset(
    """
    construct copy dict from_orm json parse_file parse_obj parse_raw schema schema_json
    update_forward_refs validate
    """.split()  # noqa: SIM905
)
_NAMED_TUPLE: Final = frozenset(
    {*dir(tuple), "_asdict", "_field_defaults", "_fields", "_make", "_replace"}
)
_STANDARD_MODULES: Final = {"builtins": builtins, "collections": collections, "enum": enum}
# The instances of these have attributes that the class does not show.
_OPEN_CLASSES: Final = (
    *(type, super, OSError, BaseExceptionGroup, collections.ChainMap),
    *(collections.UserDict, collections.UserList, collections.UserString),
)


def is_pydantic_model(dotted: str) -> bool:
    return dotted.startswith("pydantic.") and dotted.endswith(".BaseModel")


@cache
def may_provide(dotted: str, name: str) -> bool:
    """Whether a base may give its subclasses an attribute. True for a base that is not known."""
    if is_nn_module_base(dotted):
        is_listed = name in _NN_MODULE or name.startswith(_NN_MODULE_PREFIXES)
        return is_listed or any(word in name for word in _NN_MODULE_WORDS)
    if is_pydantic_model(dotted):
        return name in _PYDANTIC or name.startswith(("model_", "_"))
    if dotted.endswith(".NamedTuple"):
        return name in _NAMED_TUPLE
    if dotted == "msgspec.Struct":
        return False
    if dotted == "threading.Thread":
        return name.startswith("_") or hasattr(threading.Thread, name)
    module, _, class_name = dotted.partition(".")
    base = getattr(_STANDARD_MODULES.get(module), class_name, None)
    if not isinstance(base, type) or issubclass(base, _OPEN_CLASSES):
        return True
    if issubclass(base, enum.Enum) and (name in ("name", "value") or name.startswith("_")):
        return True
    return hasattr(base, name)
