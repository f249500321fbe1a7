"""The Fourier transform, and the parts of complex numbers."""

from __future__ import annotations

from typing import Literal

from snugnet.formats.tflite.decoders import decodes
from snugnet.formats.tflite.encoders import encodes
from snugnet.formats.tflite.entry import Entry, integers, require
from snugnet.formats.tflite.node import Node
from snugnet.ir import Op
from snugnet.ir.ops.spectra import ComplexPart, RealFourier

_PARTS: dict[str, Literal["real", "imaginary", "magnitude"]] = {
    "REAL": "real",
    "IMAG": "imaginary",
    "COMPLEX_ABS": "magnitude",
}


@decodes("RFFT2D", inputs=2, needs=(1,), options="Rfft2dOptions")
def _decode_fourier(node: Node) -> Op:
    return RealFourier([node.inputs[0]], lengths=node.integers(1, 2))


@encodes(RealFourier)
def _encode_fourier(op: RealFourier) -> Entry:
    require(all(length.bit_count() == 1 for length in op.lengths), "TFLite's lengths are powers of two")
    return Entry("RFFT2D", [op.input, integers(op.lengths)])


@decodes(*_PARTS)
def _decode_part(node: Node) -> Op:
    return ComplexPart(list(node.inputs), part=_PARTS[node.name])


@encodes(ComplexPart)
def _encode_part(op: ComplexPart) -> Entry:
    return Entry(next(name for name, part in _PARTS.items() if part == op.part), op.inputs)
