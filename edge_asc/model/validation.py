"""Validation of single settings against msgspec constraints."""

import sys
from typing import Annotated, Any, get_args

import msgspec
import numpy as np
from msgspec import Meta

from edge_asc.utils.errors import EdgeAscError

MAX_FINITE = sys.float_info.max  # As an upper bound, it rejects infinity.

Probability = Annotated[
    float, Meta(ge=0, le=1, extra={"expected": "a number from 0 to 1, such as 0.66 for 66%"})
]


def validate_setting(key: str, value: object, constraint: Any) -> None:
    """Check the type and range of one setting.

    Args:
        key: The setting's name as the user writes it, such as `doubt.threshold`.
        value: The value to check. A NumPy scalar counts as the equivalent Python value.
        constraint: `Annotated[type, Meta(..., extra={"expected": text})]`, where `text` describes
            the valid values for the error message.

    Raises:
        EdgeAscError: If the value violates the constraint. It names the key and the value.
    """
    builtin_value = value.item() if isinstance(value, np.generic) else value
    try:
        msgspec.convert(builtin_value, constraint)
    except msgspec.ValidationError as error:
        _, meta, *_ = get_args(constraint)
        raise EdgeAscError(f"{key} is {value!r}", f"use {meta.extra['expected']}") from error
