"""Checks of constructor arguments, with errors that name the argument and its value."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

type Tensor = Any
type Shape = tuple[Any, ...]


def require_positive(**arguments: Any) -> None:
    for name, value in arguments.items():
        values = value if isinstance(value, list | tuple) else [value]
        if not all(isinstance(each, numbers.Integral) and int(each) >= 1 for each in values):
            raise ValueError(f"`{name}` must be whole and at least 1. Received: {name}={value!r}")


def require_rate(**arguments: float) -> None:
    for name, value in arguments.items():
        if not 0 <= value < 1:
            raise ValueError(f"`{name}` must be at least 0 and below 1. Received: {name}={value!r}")


def require_weight(**arguments: float) -> None:
    for name, value in arguments.items():
        if not (isinstance(value, numbers.Real) and 0 <= float(value) < math.inf):
            raise ValueError(f"`{name}` must be a number of at least 0. Received: {name}={value!r}")


def require_choice(choices: Sequence[Any], **arguments: Any) -> None:
    for name, value in arguments.items():
        if value not in choices:
            raise ValueError(f"`{name}` must be one of {list(choices)}. Received: {name}={value!r}")


def require_divisor(width: int, **arguments: int) -> None:
    for name, value in arguments.items():
        if width % value:
            raise ValueError(f"`{name}` must divide the tokens' width, {width}. Received: {name}={value!r}")
