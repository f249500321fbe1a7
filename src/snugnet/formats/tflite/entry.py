"""An operator in TFLite's terms, before its tensors have numbers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from snugnet.errors import UnsupportedError
from snugnet.formats.tflite.tables import Table
from snugnet.ir import Array, Value

INT32_MAX = 2**31 - 1


@dataclass(frozen=True)
class Entry:
    """An array among the operands is a constant that the writer names. `version` is the least that it needs."""

    name: str
    operands: Sequence[Value | Array | None]
    options: Table = field(default_factory=dict)
    custom_options: bytes | None = None
    version: int = 1


def require(condition: object, refusal: str) -> None:
    if not condition:
        raise UnsupportedError(refusal)


def integers(numbers: Any) -> Array:
    wide = np.array(numbers, object)
    require(all(abs(number) <= INT32_MAX for number in wide.flat), "one of its attributes does not fit 32 bits")
    return wide.astype(np.int32)
