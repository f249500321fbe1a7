"""What ONNX Runtime lacks or gets wrong, as of version 1.32 on the CPU."""

from __future__ import annotations

import numpy as np

from snugnet.consumers.flaws import Consumer, flaw
from snugnet.ir import Op, Value, ops

NEWEST_OPSET = 28
TYPED_QUANTISERS_OPSET = 21
"""From here on, a QuantizeLinear that ONNX Runtime adds states its type."""
_MENDED_POOLS_OPSET = 22
_LARGEST_SAFE_WEIGHT = 64
"""Two products of such a weight and a uint8 fit 16 bits."""
_WITHOUT_FLOAT64 = (
    "average_pool", "conv", "conv_transpose", "elu", "erf", "gelu", "gelu_tanh", "hard_sigmoid", "hard_swish",
    "leaky_relu", "prelu", "resize", "softplus",
)  # fmt: skip
_WITHOUT_16_BITS = ("arg_max", "arg_min", "clip", "maximum", "minimum", "relu", "relu6", "resize", "select")
_LACKING = {
    "float64": _WITHOUT_FLOAT64,
    "int16": (*_WITHOUT_16_BITS, "depth_to_space", "space_to_depth"),
    "uint16": (*_WITHOUT_16_BITS, "depth_to_space", "space_to_depth"),
    "int32": ("depth_to_space", "space_to_depth", "prelu"),
    "int64": ("depth_to_space", "space_to_depth", "prelu", "relu", "resize"),
    "bool": ("depth_to_space", "space_to_depth", "resize", "select"),
}
"""The operators that ONNX defines for each type, and for which ONNX Runtime has no kernel."""


def _node_type(op: Op) -> str:
    return str(getattr(getattr(op.source, "proto", None), "op_type", ""))


def _opset(op: Op) -> int:
    """That of the file which the operator was read from, or else 0."""
    return int(getattr(op.source, "opsets", {}).get("", 0))


def stored(value: Value) -> Value:
    """The tensor, or the one that it is dequantised from."""
    return value.producer.input if isinstance(value.producer, ops.Dequantize) else value


def _is_large_int8(value: Value) -> bool:
    if value.dtype != np.int8 or value.data is None:
        return False
    return max(-int(value.data.min(initial=0)), int(value.data.max(initial=0))) > _LARGEST_SAFE_WEIGHT


@flaw(ops.Conv, ops.FullyConnected, ops.MatMul)
def saturating_sums(op: Op) -> str | None:
    given, weights = map(stored, op.inputs[:2])
    if given.quant is None or given.dtype.itemsize != 1 or not _is_large_int8(weights):
        return None
    if op.input.dtype == np.int8 and _node_type(op):
        return None
    return "on x86 without VNNI, ONNX Runtime's sums over int8 weights saturate, unless session.x64quantprecision is 1"


@flaw(ops.Conv, ops.FullyConnected, ops.MatMul)
def signed_integer_operator(op: Op) -> str | None:
    if op.input.dtype == np.int8 and _node_type(op) not in ("", "ConvInteger") and _is_large_int8(op.inputs[1]):
        return "ONNX Runtime has no kernel for it with session.x64quantprecision, and needs that setting left off"
    return None


@flaw(ops.Dequantize)
def shared_constant(op: Op) -> str | None:
    """snugnet's writer gives a node of its own a copy."""
    readers = [each for each in op.input.uses if getattr(each.source, "reading", None)]
    if (len(op.output.uses) > 1 or len(readers) > 1) and _is_large_int8(op.input):
        return "with session.x64quantprecision, ONNX Runtime refuses an int8 constant that has several readers"
    return None


@flaw(Op)
def missing_kernel(op: Op) -> str | None:
    """A quantised operator that computes is written in float."""
    given = op.inputs[-1] if isinstance(op, ops.Select) else next(iter(op.inputs), None)
    if given is None or (given.quant is not None and not op.moves_data):
        return None
    kind = "resize" if isinstance(op, ops.Resize) else op.kind
    return f"ONNX Runtime has no kernel for it in {given.dtype}" if kind in _LACKING.get(given.dtype.name, ()) else None


def is_moved_after_dequantising(op: Op) -> bool:
    """ONNX Runtime quantises the result of such an operator again, and then fails to make that tensor unsigned."""
    if not isinstance(op, ops.Reshape | ops.Transpose | ops.Squeeze | ops.Unsqueeze | ops.Slice | ops.MaxPool):
        return False
    source = stored(op.input)
    if source is op.input or source.dtype != np.int8 or source.data is not None:
        return False
    is_quantised_again = any(isinstance(reader, ops.Quantize) for reader in op.output.uses)
    return source.quant is not None and source.quant.per_tensor and not is_quantised_again


@flaw(ops.View, ops.Transpose, ops.Slice, ops.MaxPool)
def typed_quantiser(op: Op) -> str | None:
    if _opset(op) >= TYPED_QUANTISERS_OPSET and is_moved_after_dequantising(op):
        return "ONNX Runtime on x86 refuses it after an int8 DequantizeLinear; convert with --opset 20"
    return None


def drops_a_window(op: ops.Pool) -> bool:
    """Whether ceil mode leaves out a last window, which would start beyond the input."""
    if not op.ceil_mode or isinstance(op.padding, ops.Same) or op.input.shape is None or op.output.shape is None:
        return False
    sizes, counts = op.split(op.input.shape)[1], op.split(op.output.shape)[1]
    return any(
        isinstance(size, int) and -((span - size - sum(pads)) // stride) + 1 != count
        for size, count, span, stride, pads in zip(sizes, counts, op.spans, op.strides, op.padding, strict=True)
    )


@flaw(ops.MaxPool, ops.AveragePool)
def miscounted_windows(op: ops.Pool) -> str | None:
    if _opset(op) < _MENDED_POOLS_OPSET and drops_a_window(op):
        return "ONNX Runtime expects one window more than it computes in ceil mode, and may refuse what follows"
    return None


ONNX_RUNTIME = Consumer(
    "ONNX Runtime",
    "onnx",
    (missing_kernel, shared_constant, saturating_sums, signed_integer_operator, typed_quantiser, miscounted_windows),
)
