"""Fills every field of FastDeploy's `SamplerOutput` with the `batch` law's made-up outputs.

The fields are found by reflection, so one that a later commit adds is filled, and then judged, with
no change here.
"""

import ast
import dataclasses
import inspect
import re
from collections.abc import Iterator, Mapping
from typing import Any

import paddle
from fastdeploy.worker.output import LogprobsTensors, SamplerOutput

from mtpcheck._internal.worker.engines.definitions import package_folder
from mtpcheck._internal.worker.engines.protocol import Array, MissingError, Recovered

#: The fields whose layout is known, each with the law's array that has this layout.
_SOURCES = {
    "sampled_token_ids": "tokens",
    "token_num_per_batch": "counts",
    "cu_batch_token_offset": "offsets",
}
_LOGPROBS = ("logprob_ids", "logprobs", "ranks")  # in the order of LogprobsTensors
#: The first of these words in a field's annotation says what the field holds.
_KIND = re.compile(rf"\b({LogprobsTensors.__name__}|Tensor|ndarray|[Ll]ist|Sequence)\b")


class SamplerOutputs:
    def __init__(self, recovery: Any) -> None:
        self._kinds: dict[str, str] = {}
        self._required: list[str] = []
        #: The fields that are left empty, each with the reason.
        self.not_judged: dict[str, str] = {}
        used_up = _used_up_before(recovery.__name__)
        for field in dataclasses.fields(SamplerOutput):
            if field.default is field.default_factory is dataclasses.MISSING:
                self._required.append(field.name)
            kind = _KIND.search(str(field.type))
            if field.name not in _SOURCES and field.name in used_up:
                self.not_judged[field.name] = "FastDeploy reads it only before recovery"
            elif kind is None:
                self.not_judged[field.name] = "its annotation names no tensor, array or list"
            else:
                self._kinds[field.name] = kind[1]
        # Under a new name, the offsets would be judged as rows, and a right recovery would fail.
        if missing := _SOURCES.keys() - self._kinds.keys():
            raise MissingError(f"the adapter needs {min(missing)}, which SamplerOutput lacks")

    def make(self, outputs: Mapping[str, Array]) -> Any:
        values: dict[str, Any] = dict.fromkeys(self._required)
        for name, sources in self._sources(outputs).items():
            values[name] = _as_kind(self._kinds[name], [outputs[source] for source in sources])
        return SamplerOutput(**values)

    def read(self, sampled: Any, outputs: Mapping[str, Array]) -> Iterator[Recovered]:
        """Yield what `make` has filled from `outputs`, as `sampled` has it now."""
        for name, sources in self._sources(outputs).items():
            value = getattr(sampled, name)
            if sources == _LOGPROBS:
                parts = inspect.signature(LogprobsTensors).parameters
                for part, source in zip(parts, sources, strict=False):
                    yield Recovered(f"{name}.{part}", source, getattr(value, part, None))
            else:
                yield Recovered(name, sources[0], value)

    def _sources(self, outputs: Mapping[str, Array]) -> dict[str, tuple[str, ...]]:
        """Return, for each field that can be judged on these outputs, the arrays that fill it."""
        # Any other field may have a row for each request or for each token. It is judged when each
        # request has one token, so that both layouts are the same.
        layouts_agree = (outputs["counts"] == 1).all()
        sources: dict[str, tuple[str, ...]] = {}
        for name, kind in self._kinds.items():
            if name in _SOURCES:
                sources[name] = (_SOURCES[name],)
            elif kind == LogprobsTensors.__name__:
                if "logprobs" in outputs:
                    sources[name] = _LOGPROBS
            elif layouts_agree:
                sources[name] = ("tokens",)
        return sources


def _as_kind(kind: str, arrays: list[Array]) -> Any:
    if kind == LogprobsTensors.__name__:
        return LogprobsTensors(*map(paddle.to_tensor, arrays))
    if kind == "Tensor":
        return paddle.to_tensor(arrays[0])
    return arrays[0].copy() if kind == "ndarray" else list(arrays[0].copy())


def _used_up_before(recovery: str) -> set[str]:
    """Return the attributes that the callers of `recovery` read before that call, and nowhere else.

    Such an output has done its work in the batch's order, so recovery need not move it.
    """
    before, elsewhere = set[str](), set[str]()
    for path in package_folder(SamplerOutput.__module__).rglob("*.py"):
        if recovery.encode() in (source := path.read_bytes()):
            for function in ast.walk(ast.parse(source)):
                if isinstance(function, ast.FunctionDef):
                    first_call = min(_lines_calling(function, recovery), default=0)
                    for node in ast.walk(function):
                        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
                            (before if node.lineno < first_call else elsewhere).add(node.attr)
    return before - elsewhere


def _lines_calling(function: ast.AST, name: str) -> Iterator[int]:
    for node in ast.walk(function):
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) == name:
            yield node.lineno
