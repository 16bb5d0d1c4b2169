"""Value types that accept what people really type: `1e3`, `"0.010"`, `SGD`."""

import contextlib
from collections.abc import Mapping
from decimal import Decimal
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, FiniteFloat

from genbounds.core.settings.checking import check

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

    def keeping(self, group: type[S]) -> S:
        """Only the group's settings, so that reading any other is an error."""
        return group.model_construct(**{name: getattr(self, name) for name in group.model_fields})

    def with_changes(self, **changes: Any) -> Self:
        """A copy with some settings changed, and checked again."""
        given = {name: getattr(self, name) for name in self.model_fields_set}
        return check(type(self), given | changes)

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Self:
        """From those of a function's arguments that are settings of this class."""
        return check(cls, {name: arguments[name] for name in cls.model_fields})

    def changed(self) -> dict[str, Any]:
        """The settings that differ from their defaults, so that a new setting changes no key."""
        return self.model_dump(mode="json", exclude_defaults=True)

    def declarations(self) -> set[str]:
        """The settings that enter no key, as they only answer a check or name files to hash."""
        return set()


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


def _listed(value: Any) -> Any:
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
Values = Annotated[tuple[T, ...], BeforeValidator(_listed), Field(min_length=1)]
ValueSet = Annotated[Values[T], AfterValidator(_distinct)]
Paths = Annotated[
    tuple[Annotated[str, Field(min_length=1)], ...],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
]
"""A list of paths, or a lone one, which may hold a comma."""
