"""Sampling parameters, and helpers that describe and reset the fields of any scenario record."""

from collections.abc import Container
from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar, cast

T = TypeVar("T")


@dataclass(frozen=True)
class Bias:
    """An amount that is added to one token's logit."""

    token: int
    amount: float


@dataclass(frozen=True)
class Params:
    """A request's sampling parameters, with the names and meanings that engines have in common."""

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
    """Return the fields of a dataclass that have a default and differ from it."""
    class_attributes = vars(type(record))  # A field with a default is also a class attribute.
    return {
        field.name: getattr(record, field.name)
        for field in fields(record)
        if field.name in class_attributes and getattr(record, field.name) != field.default
    }


def describe_fields(record: Any) -> list[str]:
    """Format each non-default field as `name=value`, or as `name` alone if the value is True."""

    def format_value(value: Any) -> str:
        if isinstance(value, Bias):
            return f"{value.token}:{value.amount:+g}"
        return (
            f"[{', '.join(map(format_value, value))}]" if isinstance(value, tuple) else str(value)
        )

    return [
        name if value is True else f"{name}={format_value(value)}"
        for name, value in changed(record).items()
    ]


def with_each_field_reset(record: T) -> list[T]:
    """Return one copy of the record for each non-default field, with that field at its default."""
    return [with_fields_reset(record, {name}) for name in changed(record)]


def with_fields_reset(record: T, names: Container[str]) -> T:
    """Return a copy of the record in which the named fields have their defaults."""
    untyped: Any = record
    defaults = {name: getattr(type(record), name) for name in changed(record) if name in names}
    return cast(T, replace(untyped, **defaults))
