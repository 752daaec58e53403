"""Represents sets of hardware platforms as bit masks, and recognises their names in code."""

import re
from functools import cache
from typing import Final

_NAMES: Final = "cuda rocm maca iluvatar musa xpu npu hpu gcu tpu mps cpu other".split()  # noqa: SIM905
_BIT: Final = {name: 1 << number for number, name in enumerate(_NAMES)}

ALL: Final = (1 << len(_NAMES)) - 1
CUDA: Final = _BIT["cuda"]
# These platforms compile CUDA sources, so they share the GPU operators unless they have their own.
GPU: Final = CUDA | _BIT["rocm"] | _BIT["maca"] | _BIT["iluvatar"] | _BIT["musa"]

_BY_WORD: Final = {
    **{name: bit for name, bit in _BIT.items() if name != "other"},
    "hip": _BIT["rocm"],
    "dcu": _BIT["rocm"],
    "metax": _BIT["maca"],
    "ascend": _BIT["npu"],
    "intel_hpu": _BIT["hpu"],
    "cuda_alike": CUDA | _BIT["rocm"],
}
_BY_PATH_WORD: Final = {**_BY_WORD, "gpu": GPU, "cuda": GPU, "amd": _BIT["rocm"], "nvidia": CUDA}


def of_predicate(name: str) -> int | None:
    """The platforms on which a test such as `is_cuda()` or `_is_hip` is true."""
    name = name.lstrip("_").lower()
    return _BY_WORD.get(name[3:]) if name.startswith("is_") else None


def predicates(mask: int) -> list[str]:
    """The names of the tests that single out one of some platforms."""
    words = [word for word, named in _BY_WORD.items() if not named & ~mask]
    return [f"{prefix}is_{word}" for word in words for prefix in ("", "_")]


@cache
def _of_name(name: str) -> int:
    named = 0
    for word in re.split(r"[_.-]", name.lower().replace("cuda_graph", "graph")):
        named |= _BY_PATH_WORD.get(word, 0)
    return named


def of_path(path: str) -> int:
    """The platforms that a path such as `worker/xpu_model_runner.py` is meant for."""
    mask = ALL
    for part in path.split("/"):
        if named := _of_name(part):
            mask = mask & named or named
    return mask


def words() -> list[str]:
    """The words that engines use for platforms."""
    return list(_BY_WORD)


def describe(mask: int) -> str:
    return ", ".join(name for name, bit in _BIT.items() if mask & bit)


def split(mask: int) -> list[int]:
    """Split a set of platforms into single platforms."""
    return [bit for bit in _BIT.values() if mask & bit]
