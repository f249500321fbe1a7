"""What PyTorch's two quantisers leave: PT2E's quantise and dequantise steps, and eager mode's integer operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from snugnet.errors import UnsupportedError
from snugnet.formats.torch.archive import dtype_of
from snugnet.formats.torch.converters import Sizes, Term, TorchBuilder, axis_of, converts, shape_of, spread
from snugnet.formats.torch.operators import arithmetic, normalisation
from snugnet.formats.torch.operators.windows import make_convolution
from snugnet.ir import Array, DType, Op, Quant, Value, ops
from snugnet.ir.ops import Activation
from snugnet.ir.ops.arithmetic import BinaryFunction
from snugnet.ir.types import value_range


def _numbers(operand: Term | None) -> Array:
    return operand.array if isinstance(operand, Value) else np.asarray(operand or 0)


def _quant(scale: Term, zero_point: Term | None, axis: int | None = None) -> Quant:
    return Quant.of(_numbers(scale), _numbers(zero_point), axis)


def _narrowest(dtype: DType, low: int, high: int) -> DType:
    """Quantisers keep 16-bit tensors in int32 where PyTorch lacks their type."""
    fitting = (
        each for each in map(np.dtype, ("i2", "u2")) if value_range(each)[0] <= low and high <= value_range(each)[1]
    )
    return next(fitting, dtype) if dtype.itemsize > 2 else dtype


def quantised(b: TorchBuilder, x: Value, quant: Quant, dtype: DType, low: int, high: int) -> Value:
    dtype = _narrowest(dtype, low, high)
    if (low, high) != value_range(dtype):
        scales, zero_points = quant.broadcast(len(shape_of(x)))
        bounds = [((bound - zero_points) * scales).astype(x.dtype) for bound in (low, high)]
        x = arithmetic.clamp(b, x, *(bound.item() if quant.per_tensor else b.constant(bound) for bound in bounds))
    return b.emit(ops.Quantize([x]), dtype=dtype, quant=quant)


def _reread(b: TorchBuilder, x: Value, quant: Quant) -> Value:
    """The stored values of `x` under these parameters."""
    if x.data is not None:
        return b.graph.constant(f"{x.name}.quantised", x.data, quant)
    if x.quant is None and x in b.graph.inputs and not x.uses:
        x.type = replace(x.type, quant=quant)
    return x if x.quant == quant else b.emit(ops.Identity([x]), quant=quant)


@converts("dequantize")
def dequantize(b: TorchBuilder, x: Value) -> Value:
    return x if x.quant is None else b.emit(ops.Dequantize([x]), dtype=np.float32)


def dequantised(b: TorchBuilder, x: Value, quant: Quant, low: int, high: int) -> Value:
    """`low` and `high` bound the stored values, and so tell weights of 4 bits."""
    is_four_bit = x.data is not None and high - low < 16
    return dequantize(b, _reread(b, x, replace(quant, bits=4) if is_four_bit else quant))


@converts("quantized_decomposed.quantize_per_tensor")
def decomposed_quantize(
    b: TorchBuilder, x: Value, scale: Term, zero_point: Term, quant_min: int, quant_max: int, dtype: int
) -> Value:
    return quantised(b, x, _quant(scale, zero_point), dtype_of(dtype), quant_min, quant_max)


@converts("quantized_decomposed.quantize_per_channel")
def decomposed_quantize_channels(
    b: TorchBuilder, x: Value, scales: Value, zero_points: Value, axis: int, quant_min: int, quant_max: int, dtype: int
) -> Value:
    return quantised(b, x, _quant(scales, zero_points, axis_of(x, axis)), dtype_of(dtype), quant_min, quant_max)


@converts("quantized_decomposed.dequantize_per_tensor")
def decomposed_dequantize(
    b: TorchBuilder,
    x: Value,
    scale: Term,
    zero_point: Term,
    quant_min: int,
    quant_max: int,
    dtype: int,
    *,
    out_dtype: int | None = None,
) -> Value:
    real = dequantised(b, x, _quant(scale, zero_point), quant_min, quant_max)
    return real if out_dtype is None else b.cast(real, dtype_of(out_dtype))


@converts("quantized_decomposed.dequantize_per_channel")
def decomposed_dequantize_channels(
    b: TorchBuilder,
    x: Value,
    scales: Value,
    zero_points: Value | None,
    axis: int,
    quant_min: int,
    quant_max: int,
    dtype: int,
    *,
    out_dtype: int | None = None,
) -> Value:
    real = dequantised(b, x, _quant(scales, zero_points, axis_of(x, axis)), quant_min, quant_max)
    return real if out_dtype is None else b.cast(real, dtype_of(out_dtype))


@converts("quantize_per_tensor")
def quantize(b: TorchBuilder, x: Value, scale: Term, zero_point: Term, dtype: int) -> Value:
    return b.emit(ops.Quantize([x]), dtype=dtype_of(dtype), quant=_quant(scale, zero_point))


@converts("int_repr")
def int_repr(b: TorchBuilder, x: Value) -> Value:
    return b.emit(ops.Identity([x]), dtype=x.dtype)


@converts("q_scale")
def q_scale(b: TorchBuilder, x: Value) -> float:
    return x.q.scale


@converts("q_zero_point")
def q_zero_point(b: TorchBuilder, x: Value) -> int:
    return x.q.zero_point


@dataclass(frozen=True)
class Packed:
    """A quantised layer's weights, its float bias and its geometry. Only transposed ones have an `output_padding`."""

    weight: Value
    bias: Value | None = None
    stride: Sizes = 1
    padding: Sizes = 0
    dilation: Sizes = 1
    groups: int = 1
    output_padding: Sizes | None = None

    def operands(self, b: TorchBuilder, x: Value) -> list[Value]:
        """The input, the weights and the bias, which is rounded to the accumulator's scale as QNNPACK rounds it."""
        if self.bias is None:
            return [x, self.weight]
        scales = np.float32(x.q.scale) * np.array(self.weight.q.scales, np.float32)
        if not self.weight.q.per_tensor:
            # A transposed convolution's groups share the scales along the weights' second axis.
            scales = np.resize(scales, self.bias.array.shape)
        sums = np.rint(self.bias.array * (1 / scales)).astype(np.float64).clip(*value_range(np.dtype(np.int32)))
        bias = b.graph.constant(f"{b.stem}.bias", sums.astype(np.int32), Quant.of(scales, 0, 0))
        return [x, self.weight, bias]

    def along_one_axis(self, b: TorchBuilder) -> Packed:
        """PyTorch packs a 1-D convolution as a 2-D one of height 1."""
        if len(self.weight.sizes) == 3:
            # A layer that pads in another mode passes two zeros here.
            return replace(self, padding=spread(self.padding, 1)[-1])
        weight = b.graph.constant(self.weight.name, self.weight.array[:, :, 0], self.weight.quant)
        stride, padding, dilation = (spread(sizes, 2)[1] for sizes in (self.stride, self.padding, self.dilation))
        extra = None if self.output_padding is None else spread(self.output_padding, 2)[1]
        return Packed(weight, self.bias, stride, padding, dilation, self.groups, extra)


@converts("quantized.linear_prepack quantized.conv1d_prepack quantized.conv2d_prepack quantized.conv3d_prepack")
def prepack(b: TorchBuilder, weight: Value, bias: Value | None = None, *geometry: Any) -> Packed:
    return Packed(weight, bias, *geometry)


@converts("quantized.conv_transpose1d_prepack quantized.conv_transpose2d_prepack quantized.conv_transpose3d_prepack")
def prepack_transposed(
    b: TorchBuilder,
    weight: Value,
    bias: Value | None,
    stride: Sizes,
    padding: Sizes,
    output_padding: Sizes,
    dilation: Sizes,
    groups: int,
) -> Packed:
    return Packed(weight, bias, stride, padding, dilation, groups, output_padding)


def conv(
    rank: int, activation: Activation, b: TorchBuilder, x: Value, packed: Packed, scale: float, zero_point: int
) -> Value:
    if rank == 1:
        packed = packed.along_one_axis(b)
    geometry = (packed.stride, packed.padding, packed.dilation, packed.groups, packed.output_padding)
    op = make_convolution(packed.operands(b, x), *geometry)
    op.activation = activation
    return b.emit(op, quant=_quant(scale, zero_point))


def linear(activation: Activation, b: TorchBuilder, x: Value, packed: Packed, scale: float, zero_point: int) -> Value:
    op = ops.FullyConnected(packed.operands(b, x), keep_dims=len(shape_of(x)) != 2, activation=activation)
    return b.emit(op, quant=_quant(scale, zero_point))


def binary(
    function: BinaryFunction,
    activation: Activation,
    b: TorchBuilder,
    x: Term,
    other: Term,
    scale: float | None = None,
    zero_point: int | None = None,
) -> Value:
    """Without a scale, one operand is a number."""
    tensor, rest = (x, other) if isinstance(x, Value) and x.quant is not None else (other, x)
    if not isinstance(tensor, Value) or not (scale is None or isinstance(rest, Value)):
        raise UnsupportedError("snugnet lacks this form of the operator")
    if scale is None:
        return (add_scalar if function == "add" else mul_scalar)(activation, b, tensor, rest)
    assert isinstance(rest, Value)
    return b.emit(ops.Binary([tensor, rest], function=function, activation=activation), quant=_quant(scale, zero_point))


def _activate(b: TorchBuilder, x: Value, activation: Activation) -> Value:
    return x if activation is Activation.NONE else b.unary("relu", x)


def cat(
    activation: Activation,
    b: TorchBuilder,
    tensors: Sequence[Value],
    dim: int,
    scale: float | None,
    zero_point: int | None,
) -> Value:
    first = tensors[0].q
    quant = _quant(first.scale if scale is None else scale, first.zero_point if zero_point is None else zero_point)
    return _activate(b, b.emit(ops.Concat(list(tensors), axis=axis_of(tensors[0], dim)), quant=quant), activation)


def add_scalar(activation: Activation, b: TorchBuilder, x: Value, other: Term) -> Value:
    """PyTorch moves the zero point, and widens the scale if that would leave the type's range."""
    (low, high), scale = value_range(x.dtype), x.q.scale
    steps = round(_numbers(other).item() / scale)
    moved = x.q.zero_point - steps
    if low <= moved <= high:
        return _activate(b, _reread(b, x, Quant.of(scale, moved)), activation)
    zero_point = int(low if moved < low else high)
    quant = Quant.of(scale * (high - low + abs(moved - zero_point)) / (high - low), zero_point)
    addend = b.constant(low + (steps > 0), x.dtype, Quant.of(abs(steps) * scale, low + (steps < 0)))
    return b.emit(ops.Binary([x, addend], function="add", activation=activation), quant=quant)


def mul_scalar(activation: Activation, b: TorchBuilder, x: Value, other: Term) -> Value:
    """PyTorch changes the scale, and for a negative factor mirrors the values in the type's range."""
    factor = _numbers(other).item()
    if factor == 0:
        raise UnsupportedError("a factor of 0 is not supported")
    x = _reread(b, x, Quant.of(x.q.scale * abs(factor), x.q.zero_point))
    if factor < 0:
        mirrored = Quant.of(x.q.scale, sum(value_range(x.dtype)) - x.q.zero_point)
        x = b.emit(ops.Unary([x], function="neg"), quant=mirrored)
    return _activate(b, x, activation)


def batch_norm(
    activation: Activation,
    b: TorchBuilder,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    var: Value,
    eps: float,
    scale: float,
    zero_point: int,
) -> Value:
    real = normalisation.batch_norm(b, dequantize(b, x), weight, bias, mean, var, False, 0, eps)
    return b.emit(ops.Quantize([_activate(b, real, activation)]), dtype=x.dtype, quant=_quant(scale, zero_point))


for _suffix, _activation in (("", Activation.NONE), ("_relu", Activation.RELU)):
    for _rank in (1, 2, 3):
        converts(f"quantized.conv{_rank}d{_suffix}")(partial(conv, _rank, _activation))
        converts(f"quantized.conv_transpose{_rank}d")(partial(conv, _rank, Activation.NONE))
        converts(f"quantized.batch_norm{_rank}d{_suffix}")(partial(batch_norm, _activation))
    converts(f"quantized.batch_norm{_suffix}")(partial(batch_norm, _activation))
    converts(f"quantized.linear{_suffix}")(partial(linear, _activation))
    converts(f"quantized.add{_suffix}")(partial(binary, "add", _activation))
    converts(f"quantized.mul{_suffix}")(partial(binary, "mul", _activation))
    converts(f"quantized.cat{_suffix}")(partial(cat, _activation))
    converts(f"quantized.add_scalar{_suffix}")(partial(add_scalar, _activation))
    converts(f"quantized.mul_scalar{_suffix}")(partial(mul_scalar, _activation))


def _rescaled(b: TorchBuilder, op: Op, scale: Term, zero_point: Term) -> Value:
    return b.emit(op, quant=_quant(scale, zero_point))


@converts("quantized.hardswish")
def hardswish(b: TorchBuilder, x: Value, scale: Term, zero_point: Term) -> Value:
    return _rescaled(b, ops.Unary([x], function="hard_swish"), scale, zero_point)


@converts("quantized.sigmoid")
def sigmoid(b: TorchBuilder, x: Value, scale: Term, zero_point: Term) -> Value:
    return _rescaled(b, ops.Unary([x], function="sigmoid"), scale, zero_point)


@converts("quantized.leaky_relu")
def leaky_relu(b: TorchBuilder, x: Value, slope: float, _inplace: bool, scale: Term, zero_point: Term) -> Value:
    return _rescaled(b, ops.Unary([x], function="leaky_relu", alpha=slope), scale, zero_point)


@converts("quantized.elu")
def elu(b: TorchBuilder, x: Value, scale: Term, zero_point: Term, alpha: float = 1.0) -> Value:
    return _rescaled(b, ops.Unary([x], function="elu", alpha=alpha), scale, zero_point)


@converts("quantized.softmax")
def softmax(b: TorchBuilder, x: Value, dim: int, scale: Term, zero_point: Term) -> Value:
    return _rescaled(b, ops.Softmax([x], axis=axis_of(x, dim)), scale, zero_point)


@converts("quantized.matmul")
def matmul(b: TorchBuilder, x: Value, other: Value, scale: Term, zero_point: Term) -> Value:
    return _rescaled(b, ops.MatMul([x, other]), scale, zero_point)


@converts("quantized.prelu")
def prelu(b: TorchBuilder, x: Value, weight: Value, scale: Term, zero_point: Term) -> Value:
    return _rescaled(b, ops.Binary([x, arithmetic.channel_slopes(b, x, weight)], function="prelu"), scale, zero_point)


def _in_float(convert: Callable[..., Value], b: TorchBuilder, x: Value, *args: Any) -> Value:
    """An operator that computes in float. Its last arguments are the output's scale and zero point."""
    real = convert(b, dequantize(b, x), *args[:-2])
    return b.emit(ops.Quantize([real]), dtype=x.dtype, quant=_quant(*args[-2:]))


def _instance_norm(b: TorchBuilder, x: Value, weight: Value | None, bias: Value | None, eps: float) -> Value:
    return normalisation.instance_norm(b, x, weight, bias, None, None, True, 0, eps)


converts("quantized.layer_norm")(partial(_in_float, normalisation.layer_norm))
converts("quantized.group_norm")(partial(_in_float, normalisation.group_norm))
converts("quantized.instance_norm")(partial(_in_float, _instance_norm))
