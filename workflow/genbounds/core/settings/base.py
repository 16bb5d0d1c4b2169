"""The base class and value types of settings, which accept what people type: `1e3`, `SGD`.

A validation error becomes one line that names the key.
"""

import contextlib
from collections.abc import Iterator, Mapping
from decimal import Decimal
from functools import cache
from typing import Annotated, Any, Self, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    TypeAdapter,
    ValidationError,
)
from pydantic_core import ErrorDetails

from genbounds.core.errors import InputError, suggest

_adapter = cache(TypeAdapter)

T = TypeVar("T")
S = TypeVar("S", bound="Settings")


class Settings(BaseModel):
    """A pydantic model that cannot be changed, and that refuses unknown keys."""

    model_config = ConfigDict(
        defer_build=True,
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
    )

    def project_to(self, group: type[S]) -> S:
        """Keeps only the group's settings, so that reading any other is an error."""
        return group.model_construct(**{name: getattr(self, name) for name in group.model_fields})

    def with_changes(self, **changes: Any) -> Self:
        """Returns a copy with some settings changed, and validated again."""
        given = {name: getattr(self, name) for name in self.model_fields_set}
        return check(type(self), given | changes)

    @classmethod
    def from_keywords(cls, arguments: Mapping[str, Any]) -> Self:
        """Builds the settings from those of a function's arguments that are its fields."""
        return check(cls, {name: arguments[name] for name in cls.model_fields})

    def non_defaults(self) -> dict[str, Any]:
        """Returns the settings that are not at their defaults, so that a new one changes no key."""
        return self.model_dump(mode="json", exclude_defaults=True)

    def declarations(self) -> set[str]:
        """Names the settings that enter no key: they only answer a check or name files to hash."""
        return set()


def check(kind: Any, value: object, where: str = "") -> Any:
    """Validates a value and converts it to the given type. `where` is its key, for the message."""
    try:
        return _adapter(kind).validate_python(value)
    except ValidationError as error:
        # An unknown key goes first: a missing one is often the same key, misspelt.
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        parts = [str(part) for part in fault["loc"] if part != "[key]"]
        key = ".".join(filter(None, [where, *parts]))
        raise InputError(f"{key}: {_describe(fault, kind)}".removeprefix(": ")) from None


def _describe(fault: ErrorDetails, kind: Any) -> str:
    given = fault["input"]
    match fault["type"]:
        case "extra_forbidden":
            return f"unknown key; {suggest(str(fault['loc'][-1]), _keys(kind, fault['loc'][:-1]))}"
        case "literal_error":
            choices = fault["ctx"]["expected"].split("'")[1::2]
            return f"unknown value {given!r}; {suggest(str(given), choices)}"
        case "string_pattern_mismatch":
            return f"{given!r} should be letters, digits and underscores, starting with a letter"
        case "missing":
            return "is required"
        case "value_error":
            return str(fault["ctx"]["error"])
        case "model_type" | "dict_type":
            return f"should be `key: value` pairs, not {str(given)[:60]!r}"
    return f"{fault['msg'].removeprefix('Input ')}; got {str(given)[:60]!r}"


def _keys(kind: Any, location: tuple[int | str, ...]) -> list[str]:
    """Lists the keys that are allowed at a location within nested settings."""
    model = next(_models(kind))
    for part in location:
        if part in model.model_fields:
            model = next(_models(model.model_fields[str(part)].annotation), model)
    return list(model.model_fields)


def _models(kind: Any) -> Iterator[type[BaseModel]]:
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        yield kind
    for argument in get_args(kind):
        yield from _models(argument)


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _whole(value: Any) -> Any:
    """Lets `1e3` and `010` be the whole numbers that they look like."""
    if isinstance(value, str):
        with contextlib.suppress(ArithmeticError):
            if abs(number := Decimal(value)) < 2**63:
                return number
    return _number(value)


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _as_list(value: Any) -> Any:
    """Takes a lone value, or `a, b` without brackets, for a list."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",")]
    return value if isinstance(value, list | tuple) else [value]


def _distinct(values: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(sorted(set(values)))


Whole = Annotated[int, BeforeValidator(_whole)]
Count = Annotated[Whole, Field(ge=1)]
Seed = Annotated[Whole, Field(ge=0, lt=2**63)]
Real = Annotated[FiniteFloat, BeforeValidator(_number), AfterValidator(lambda x: x + 0.0)]  # no −0
Positive = Annotated[Real, Field(gt=0)]
NonNegative = Annotated[Real, Field(ge=0)]
Fraction = Annotated[Real, Field(ge=0, le=1)]
Word = Annotated[T, BeforeValidator(_lower)]
Name = Word[Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$", max_length=40)]]
Values = Annotated[tuple[T, ...], BeforeValidator(_as_list), Field(min_length=1)]
ValueSet = Annotated[Values[T], AfterValidator(_distinct)]
Paths = Annotated[
    tuple[Annotated[str, Field(min_length=1)], ...],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
]
"""A list of paths, or a lone one, which may hold a comma."""
