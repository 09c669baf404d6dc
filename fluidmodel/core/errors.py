"""The one exception for what a user can get wrong, and the checks that most arguments need."""

import math
from numbers import Integral, Real


class FluidModelError(ValueError):
    """Bad input. The message names the cause and the cure."""


class CannotWrite(FluidModelError):
    """It may pass: a disk is full, or another program holds the file."""


def check_count(name: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise FluidModelError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def check_positive(name: str, value: object, *, or_zero: bool = False) -> None:
    number = float(value) if isinstance(value, Real) else math.nan
    if not (math.isfinite(number) and (number > 0 or (or_zero and number == 0))):
        raise FluidModelError(f"{name} must be a number {'of 0 or more' if or_zero else 'above 0'}, not {value!r}.")
