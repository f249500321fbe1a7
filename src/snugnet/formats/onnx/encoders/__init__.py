"""From the IR's operators to ONNX nodes."""

from __future__ import annotations

import numpy as np

from snugnet.formats.onnx.encoders import arithmetic, indexing, movement, quantised, window
from snugnet.formats.onnx.encoders.emitter import ENCODERS, Draft, Emitter, NodeInput, Refusal
from snugnet.ir import Op, ops

__all__ = ["Draft", "NodeInput", "Refusal", "arithmetic", "encode", "indexing", "movement", "quantised", "window"]


def encode(op: Op, opset: int) -> list[Draft]:
    """The nodes that compute `op` in this opset."""
    if type(op) not in ENCODERS:
        raise Refusal("ONNX has no such operator")
    out = Emitter(opset, op.output.name)
    if quantised.encode_on_integers(op, out):
        return out.drafts
    if _works_on_stored_values(op, out):
        _encode_plain(op, out)
    else:
        _encode_between_conversions(op, out)
    return out.drafts


def _works_on_stored_values(op: Op, out: Emitter) -> bool:
    quants = {value.quant for value in (*op.inputs, *op.outputs)}
    if quants == {None} or op.moves_data or isinstance(op, ops.Quantize | ops.Dequantize | ops.Cast | ops.ShapeOf):
        return True
    if len(quants) > 1 or op.fused_activation is not ops.Activation.NONE:
        return False
    if isinstance(op, ops.MaxPool):
        return out.supports("MaxPool", op.input.dtype)
    if isinstance(op, ops.Resize):
        return op.mode == "nearest" and op.input.dtype.itemsize == 1
    return isinstance(op, ops.Concat)


def _encode_plain(op: Op, out: Emitter) -> None:
    activation = op.fused_activation
    if activation is ops.Activation.NONE and not _copy_rescales(op):
        ENCODERS[type(op)](op, out)
        return
    inner = op.clone(op.inputs, outputs=[out.scratch(op.input.dtype, value) for value in op.outputs])
    ENCODERS[type(op)](inner, out)
    for early, final in zip(inner.outputs, op.outputs, strict=True):
        if activation is ops.Activation.NONE:
            quantised.quantise(out, quantised.dequantise(out, early, op.input.q), final)
        else:
            arithmetic.clamp(out, early, *activation.bounds, final)


def _copy_rescales(op: Op) -> bool:
    if not op.moves_data or isinstance(op, ops.Identity) or op.rounding is not ops.Rounding.FLOAT:
        return False
    given = op.input.quant
    return given is not None and given.per_tensor and any(value.quant not in (None, given) for value in op.outputs)


def _encode_between_conversions(op: Op, out: Emitter) -> None:
    """The QDQ form: dequantise, compute in float, quantise."""
    pairs = zip(op.inputs, quantised.operand_quants(op), strict=True)
    inputs = [value if quant is None else quantised.dequantise(out, value, quant) for value, quant in pairs]
    outputs = [value if value.quant is None else out.scratch(np.float32, value) for value in op.outputs]
    if isinstance(op, ops.Convolution | ops.FullyConnected | ops.MatMul) and outputs[0].dtype.kind != "f":
        raise Refusal("ONNX gives a bare integer sum only for a convolution or a matrix product without a bias")
    _encode_plain(op.clone(inputs, outputs=outputs), out)
    for real, final in zip(outputs, op.outputs, strict=True):
        if real is not final:
            quantised.quantise(out, real, final)
