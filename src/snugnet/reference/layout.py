"""Spatial operators are computed channels-last, whatever their layout."""

from __future__ import annotations

from typing import cast

import numpy as np

from snugnet.ir import Array, Op
from snugnet.ir.ops import Spatial


def to_channels_last(op: Spatial, x: Array) -> Array:
    return x if op.channels_last else np.moveaxis(x, 1, -1)


def from_channels_last(op: Spatial, x: Array) -> Array:
    return x if op.channels_last else np.moveaxis(x, -1, 1)


def output_shape(op: Op, x: Array) -> tuple[int, ...]:
    """For this first input, and other inputs of their declared shapes."""
    return cast(tuple[int, ...], op.infer([x.shape, *(value.sizes for value in op.inputs[1:2])])[0])


def output_sizes(op: Spatial, x: Array) -> tuple[int, ...]:
    return op.split(output_shape(op, x))[1]
