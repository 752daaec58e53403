"""Sampling parameters, with the names and meanings that engines have in common."""

from collections.abc import Container
from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar, cast

T = TypeVar("T")


@dataclass(frozen=True)
class Bias:
    token: int
    amount: float


@dataclass(frozen=True)
class Params:
    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    logit_bias: tuple[Bias, ...] = ()
    seed: int | None = None
    min_tokens: int = 0
    ignore_eos: bool = True
    stop_token_ids: tuple[int, ...] = ()
    stop_sequences: tuple[tuple[int, ...], ...] = ()
    logprobs: int | None = None
    draft_logprobs: int | None = None


def changed(record: Any) -> dict[str, Any]:
    """The fields of a dataclass that have a default, and another value."""
    values = {f.name: (getattr(record, f.name), f.default) for f in fields(record)}
    has_default = vars(type(record))
    return {
        n: value for n, (value, default) in values.items() if n in has_default and value != default
    }


def spelled(record: Any) -> list[str]:
    def short(value: Any) -> str:
        if isinstance(value, Bias):
            return f"{value.token}:{value.amount:+g}"
        return f"[{', '.join(map(short, value))}]" if isinstance(value, tuple) else str(value)

    return [n if v is True else f"{n}={short(v)}" for n, v in changed(record).items()]


def with_one_default(record: T) -> list[T]:
    """The record again, with each changed field in turn back at its default."""
    return [with_defaults(record, {name}) for name in changed(record)]


def with_defaults(record: T, names: Container[str]) -> T:
    """The record with each field that has one of these names back at its default."""
    plain: Any = record
    defaults = {name: getattr(type(record), name) for name in changed(record) if name in names}
    return cast(T, replace(plain, **defaults))
