"""What an operator demands of its tensors' types and scales, and of its constants. `Op.infer` checks the shapes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import singledispatch

from snugnet.ir import limits, ops
from snugnet.ir.ops import Op
from snugnet.ir.ops.base import known_product
from snugnet.ir.types import value_range
from snugnet.ir.value import Value

_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
_EXACT_ON_INTEGERS = ("abs", "clip", "neg", "relu", "relu6", "relu_0_to_1", "relu_n1_to_1", "sign", "square")
_KINDS = {"b": "truth values", "f": "floats", "iu": "integers", "iuf": "numbers"}


def check_operands(op: Op) -> None:
    """Raise ModelError where types or values contradict the operator. Its shapes must have been checked."""
    unknown = any(value.dtype.kind == "O" for value in (*op.inputs, *op.outputs))
    if not unknown and not isinstance(op, ops.Opaque | ops.Deferred):
        _check(op)


@singledispatch
def _check(op: Op) -> None:
    if op.moves_data:
        _require_copies(op, op.inputs)


def _require_kind(op: Op, kinds: str, *values: Value) -> None:
    for value in values:
        if value.dtype.kind not in kinds:
            op.fail(f"tensor {value.name!r} must hold {_KINDS[kinds]}, not {value.dtype}")


def _require_one_type(op: Op, values: Sequence[Value]) -> None:
    first = values[0]
    for value in values:
        if value.dtype != first.dtype:
            op.fail(f"tensor {first.name!r} is {first.dtype} but {value.name!r} is {value.dtype}")


def _require_copies(op: Op, inputs: Sequence[Value]) -> None:
    """The outputs hold the inputs' stored values, unless the operator rescales them as ONNX does."""
    values = [*inputs, *op.outputs]
    if op.rounding is ops.Rounding.FLOAT and all(value.quant for value in values):
        _require_scales(op, inputs)
    else:
        _require_one_type(op, values)


def _is_quantised(value: Value) -> bool:
    return value.quant is not None and value.dtype.kind in "iu"


def _require_scales(op: Op, inputs: Sequence[Value]) -> None:
    """Real values are computed from the inputs, and then divided by the output's scale."""
    for value in inputs:
        if not _is_quantised(value):
            op.fail(f"its output is quantised but tensor {value.name!r} has no scale")
        if value.data is None and value.q.scales == (math.inf,):
            op.fail(f"its input {value.name!r} has an infinite scale")
    for value in op.outputs:
        if any(value.quant != each.quant for each in inputs):
            _require_divisor(op, value)


def _require_divisor(op: Op, value: Value) -> None:
    if min(value.q.scales) <= 0 or max(value.q.scales) == math.inf:
        op.fail(f"its output {value.name!r} has a scale that is zero or infinite")


def _require_arithmetic(op: Op, inputs: Sequence[Value]) -> None:
    if _is_quantised(op.output) and op.output.dtype.itemsize <= 2:
        _require_scales(op, inputs)
    else:
        _require_one_type(op, [*inputs, op.output])


def _require_real(op: Op) -> None:
    if not _is_quantised(op.output):
        _require_kind(op, "f", op.output)


def _require_storable(op: Op, number: float) -> None:
    low, high = value_range(op.output.dtype)
    if op.output.dtype.kind != "f" and not low <= number <= high:
        op.fail(f"{op.output.dtype} cannot hold {number}")


def _require_window_within_limit(op: ops.Windowed) -> None:
    pads = op.pads_for(op.input.shape) or ()
    if max((*op.spans, *op.strides, *map(max, pads))) > limits.MAX_WINDOW:
        op.fail(f"its window, strides or pads exceed the limit of {limits.MAX_WINDOW:,} cells")
    if op.input.shape is not None and pads:
        batch, sizes, channels = op.split(op.input.shape)
        if 0 in sizes:
            op.fail("its window slides along an empty axis")
        padded = [known_product((size,)) + sum(pair) for size, pair in zip(sizes, pads, strict=True)]
        if known_product((batch, *padded, channels)) * op.input.dtype.itemsize > limits.MAX_TENSOR_BYTES:
            op.fail(f"its padded input is beyond the limit of {limits.MAX_TENSOR_BYTES >> 30} GiB")


@_check.register(ops.Convolution)
@_check.register(ops.FullyConnected)
@_check.register(ops.MatMul)
def _check_linear(op: Op) -> None:
    x, weights, *bias = op.inputs
    _require_kind(op, "iuf", x, weights)
    if isinstance(op, ops.Convolution) and weights.type.is_static:
        _require_window_within_limit(op)
    elif isinstance(op, ops.Convolution) and min(op.groups, *op.strides, *op.dilations) < 1:
        op.fail("its groups, strides and dilations must be positive")
    if x.dtype.kind == "f":
        # With integer weights it is hybrid, which is valid, though snugnet does not run it.
        _require_kind(op, "f", op.output, *bias)
        return
    _require_kind(op, "iu", weights, op.output, *bias)
    if op.output.quant is not None:
        _require_scales(op, [x, weights])
        _require_divisor(op, op.output)
        if any(value.dtype.name not in ("int32", "int64") for value in bias):
            op.fail(f"its bias must be int32 or int64, not {bias[0].dtype}")


@_check.register
def _check_pool(op: ops.Pool) -> None:
    _require_kind(op, "iuf", op.input)
    _require_copies(op, op.inputs)
    _require_window_within_limit(op)


@_check.register
def _check_resize(op: ops.Resize) -> None:
    _require_kind(op, "iuf" if op.mode == "linear" else op.input.dtype.kind, op.input)
    _require_copies(op, op.inputs)
    sizes = op.sizes or (op.split(op.output.shape)[1] if op.output.shape else ())
    if any(isinstance(size, int) and size > limits.MAX_RESIZED_AXIS for size in sizes):
        op.fail(f"it makes an axis beyond the limit of {limits.MAX_RESIZED_AXIS:,} cells")


@_check.register
def _check_concat(op: ops.Concat) -> None:
    _require_copies(op, op.inputs)
    if _is_quantised(op.output) and any(value.quant not in (None, op.output.quant) for value in op.inputs):
        _require_divisor(op, op.output)


@_check.register
def _check_unary(op: ops.Unary) -> None:
    _require_kind(op, "b" if op.function == "not" else "iuf", op.input)
    _require_arithmetic(op, op.inputs)
    if op.function not in (*_EXACT_ON_INTEGERS, "not"):
        _require_real(op)
    if op.function != "clip" and not math.isfinite(op.alpha + op.beta):
        op.fail("its factor is not a finite number")
    if math.isnan(op.alpha) or math.isnan(op.beta):
        op.fail("its bound is not a number")


@_check.register
def _check_binary(op: ops.Binary) -> None:
    if op.function in _COMPARISONS:
        _require_kind(op, "b", op.output)
        _require_one_type(op, op.inputs)
    elif op.function in ("and", "or"):
        _require_kind(op, "b", *op.inputs, op.output)
    else:
        _require_kind(op, "iuf", *op.inputs)
        # An exponent may have any type.
        _require_arithmetic(op, op.inputs[:1] if op.function == "pow" and op.output.quant is None else op.inputs)


@_check.register
def _check_select(op: ops.Select) -> None:
    _require_kind(op, "b", op.input)
    _require_one_type(op, [*op.inputs[1:], op.output])


@_check.register
def _check_quantize(op: ops.Quantize) -> None:
    if not _is_quantised(op.output):
        op.fail(f"its output {op.output.name!r} must be an integer tensor with a scale")
    _require_scales(op, [value for value in op.inputs if value.dtype.kind != "f"])
    _require_divisor(op, op.output)


@_check.register
def _check_dequantize(op: ops.Dequantize) -> None:
    _require_kind(op, "f", op.output)
    if op.input.dtype.kind != "f" and not _is_quantised(op.input):
        op.fail(f"its input {op.input.name!r} has no scale")


@_check.register
def _check_batch_norm(op: ops.BatchNorm) -> None:
    _require_arithmetic(op, [op.input])
    _require_real(op)
    _require_kind(op, "iuf", *op.inputs)


@_check.register
def _check_softmax(op: ops.Softmax) -> None:
    _require_arithmetic(op, op.inputs)
    _require_real(op)
    if not math.isfinite(op.beta) or (op.beta < 0 and _is_quantised(op.output)):
        op.fail(f"its beta cannot be {op.beta}")


@_check.register
def _check_reduce(op: ops.Reduce) -> None:
    _require_arithmetic(op, op.inputs)
    if op.function not in ("max", "min"):
        _require_kind(op, "iuf", op.input)


@_check.register(ops.ArgReduce)
@_check.register(ops.ShapeOf)
def _check_counts(op: Op) -> None:
    if op.output.dtype.name not in ("int32", "int64"):
        op.fail(f"its output must be int32 or int64, not {op.output.dtype}")


@_check.register
def _check_pad(op: ops.Pad) -> None:
    _require_copies(op, op.inputs)
    _require_storable(op, op.fill)


@_check.register
def _check_fill(op: ops.Fill) -> None:
    _require_storable(op, op.value)
    _require_storable(op, op.value + op.step * max(math.prod(op.shape) - 1, 0))


@_check.register(ops.Gather)
@_check.register(ops.GatherNd)
def _check_gather(op: Op) -> None:
    data, indices = op.inputs
    _require_copies(op, [data])
    _require_kind(op, "iu", indices)
    if indices.data is None or not indices.data.size or data.shape is None:
        return
    sizes = [data.shape[op.axis]] if isinstance(op, ops.Gather) else data.shape[: indices.data.shape[-1]]
    for size, column in zip(sizes, indices.data.reshape(-1, len(sizes)).T, strict=True):
        if isinstance(size, int) and not -size <= int(column.min()) <= int(column.max()) < size:
            op.fail(f"its indices {indices.name!r} reach beyond an axis of {size}")


@_check.register
def _check_detection(op: ops.DetectionPostProcess) -> None:
    _require_kind(op, "f", *op.outputs, *(value for value in op.inputs if not _is_quantised(value)))
    boxes, scores, anchors = ((value.shape or (None,))[-1] for value in op.inputs)
    if (isinstance(boxes, int) and boxes < 4) or (isinstance(anchors, int) and anchors != 4):
        op.fail("its boxes and its anchors need four coordinates each")
    if isinstance(scores, int) and scores - op.classes not in (0, 1):
        op.fail(f"it has {op.classes} classes but {scores} scores for each box")
