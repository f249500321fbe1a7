"""Functions of one cell at a time, and conversions."""

from __future__ import annotations

import math

from snugnet.errors import UnsupportedError
from snugnet.formats.tflite.decoders import decodes
from snugnet.formats.tflite.encoders import encodes, require_int8_output
from snugnet.formats.tflite.entry import Entry, require
from snugnet.formats.tflite.node import Node
from snugnet.formats.tflite.vocabulary import (
    ACTIVATIONS,
    BINARY,
    FUNCTION_NAMES,
    UNARY,
)
from snugnet.ir import Op, ops

_WITHOUT_ATTRIBUTES: dict[str, type[Op]] = {
    "CAST": ops.Cast,
    # The reader has already made the constant dense.
    "DENSIFY": ops.Identity,
    "DEQUANTIZE": ops.Dequantize,
    "QUANTIZE": ops.Quantize,
    "SHAPE": ops.ShapeOf,
}
_CLIPS = {(0.0, math.inf): "RELU", (0.0, 6.0): "RELU6", (-1.0, 1.0): "RELU_N1_TO_1", (0.0, 1.0): "RELU_0_TO_1"}
_FUSES_ACTIVATION = ("add", "sub", "mul", "div")


@decodes(*UNARY)
def _decode_unary(node: Node) -> Op:
    return ops.Unary(list(node.inputs), function=UNARY[node.name])


@decodes("LEAKY_RELU")
def _decode_leaky_relu(node: Node) -> Op:
    return ops.Unary(list(node.inputs), function="leaky_relu", alpha=node.options["alpha"])


@decodes("ELU")
def _decode_elu(node: Node) -> Op:
    return ops.Unary(list(node.inputs), function="elu", alpha=1.0)


@decodes("GELU")
def _decode_gelu(node: Node) -> Op:
    return ops.Unary(list(node.inputs), function="gelu_tanh" if node.options["approximate"] else "gelu")


@decodes("MAXIMUM", "MINIMUM", inputs=2, options="MaximumMinimumOptions")
@decodes(*BINARY.keys() - {"MAXIMUM", "MINIMUM"}, inputs=2)
def _decode_binary(node: Node) -> Op:
    return ops.Binary(list(node.inputs), function=BINARY[node.name], activation=node.activation)


@decodes("SELECT", "SELECT_V2", inputs=3)
def _decode_select(node: Node) -> Op:
    if node.name == "SELECT" and len(node.shape(0)) == 1 < len(node.shape(1)):
        raise UnsupportedError("its condition chooses whole rows")
    return ops.Select(list(node.inputs))


@decodes(*_WITHOUT_ATTRIBUTES)
def _decode_plain(node: Node) -> Op:
    return _WITHOUT_ATTRIBUTES[node.name](list(node.inputs))


@encodes(ops.Unary)
def _encode_unary(op: ops.Unary) -> Entry:
    match op.function:
        case "leaky_relu":
            return Entry("LEAKY_RELU", op.inputs, {"alpha": op.alpha})
        case "gelu" | "gelu_tanh":
            return Entry("GELU", op.inputs, {"approximate": op.function == "gelu_tanh"})
        case "elu":
            require(op.alpha == 1, "TFLite's ELU has no factor")
            return Entry("ELU", op.inputs)
        case "clip":
            require((op.alpha, op.beta) in _CLIPS, f"TFLite has no clamp to [{op.alpha:g}, {op.beta:g}]")
            return Entry(_CLIPS[op.alpha, op.beta], op.inputs)
        case "sigmoid":
            require_int8_output(op)
    require(op.function in FUNCTION_NAMES, "TFLite has no such operator")
    return Entry(FUNCTION_NAMES[op.function], op.inputs)


@encodes(ops.Binary)
def _encode_binary(op: ops.Binary) -> Entry:
    require(op.function not in ("div", "floor_div") or op.input.dtype != "int64", "no runtime has it for int64")
    if op.function not in _FUSES_ACTIVATION:
        require(op.activation is ops.Activation.NONE, "TFLite fuses no activation into it")
        return Entry(FUNCTION_NAMES[op.function], op.inputs)
    return Entry(
        FUNCTION_NAMES[op.function], op.inputs, {"fused_activation_function": ACTIVATIONS.index(op.activation)}
    )


@encodes(ops.Cast, ops.Dequantize, ops.Quantize, ops.Select)
def _encode_plain(op: Op) -> Entry:
    return Entry("SELECT_V2" if isinstance(op, ops.Select) else op.kind.upper(), op.inputs)
