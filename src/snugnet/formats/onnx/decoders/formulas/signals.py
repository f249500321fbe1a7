"""Fourier transforms."""

from __future__ import annotations

import numpy as np

from snugnet.formats.onnx.decoders.formulas import defines
from snugnet.formats.onnx.decoders.node import Node, NotModelled, NotYet
from snugnet.ir import Value, ops
from snugnet.ir.builder import Builder
from snugnet.ir.composed import spectra


@defines("DFT")
def _transform(make: Builder, node: Node) -> Value:
    rank, inverse, onesided = node.rank(), node.flag("inverse"), node.flag("onesided")
    axis = node.from_front(node.integer("axis", 1) if node.opset < 20 else int(node.scalar(2, -2)))
    if axis not in range(rank - 1):
        node.fail(f"its axis does not suit a tensor of rank {rank}")
    if not isinstance(samples := node.shape()[axis], int):
        raise NotYet("the length of its signal is not known")
    length = int(node.scalar(1, 2 * samples - 2 if inverse and onesided else samples))
    return make.emit(ops.Fourier([node.input()], axis=axis, length=length, inverse=inverse, onesided=onesided))


@defines("STFT")
def _short_time_transform(make: Builder, node: Node) -> Value:
    node.shape()
    length = int(node.scalar(3, node.constant(2).size if node.has(2) else 0))
    if not 0 < length <= spectra.MOST_POINTS:
        raise NotModelled(f"its frames do not have from 1 to {spectra.MOST_POINTS:,} samples")
    window = node.constant(2) if node.has(2) else np.ones(length)
    if window.shape != (length,):
        node.fail(f"its window does not have the {length} samples of a frame")
    return spectra.short_time_transform(make, node.input(), window, int(node.scalar(1, 0)), node.flag("onesided", True))
