"""The registry of functions that write operators in TFLite's terms.

Each raises UnsupportedError with what TFLite cannot say.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from snugnet.discovery import import_all
from snugnet.errors import UnsupportedError
from snugnet.formats.tflite.entry import Entry, require
from snugnet.formats.tflite.vocabulary import (
    TYPE_CODES,
)
from snugnet.ir import Op, ops

Encode = TypeVar("Encode", bound=Callable[[Any], Entry])
_ENCODERS: dict[type[Op], Callable[[Any], Entry]] = {}


def encodes(*kinds: type[Op]) -> Callable[[Encode], Encode]:
    def register(function: Encode) -> Encode:
        _ENCODERS.update(dict.fromkeys(kinds, function))
        return function

    return register


def encoder_of(kind: type[Op]) -> Callable[[Any], Entry] | None:
    import_all("snugnet.formats.tflite.operators")
    return next((_ENCODERS[base] for base in kind.__mro__ if base in _ENCODERS), None)


def encode(op: Op) -> Entry:
    for value in (*op.inputs, *op.outputs):
        require(value.dtype in TYPE_CODES, f"TFLite has no type for tensor {value.name!r}")
    if isinstance(op, ops.Spatial):
        require(op.channels_last, "TFLite has its channels last")
    copies = op.shares_quantization and not isinstance(op, ops.Identity | ops.Concat | ops.Binary)
    if copies and op.rounding is ops.Rounding.FLOAT:
        require(all(value.quant == op.input.quant for value in op.outputs), "TFLite's form of it does not rescale")
    if (encoder := encoder_of(type(op))) is None:
        raise UnsupportedError("TFLite has no such operator")
    return encoder(op)


def require_int8_output(op: Op) -> None:
    """For a kernel that takes its output's quantisation for granted."""
    quant, fixed = op.output.quant, op.int8_output
    if quant is not None and fixed is not None and op.output.dtype == np.int8:
        fits = quant.zero_point == fixed.zero_point and math.isclose(quant.scale, fixed.scale, rel_tol=1e-3)
        require(
            fits, f"TFLite needs its int8 output to have scale 1/{1 / fixed.scale:g} and zero point {fixed.zero_point}"
        )
