"""What a target's limits can ask about an operator. A measure's name is its key in a target file."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from snugnet.ir import Op, Value, ops
from snugnet.ir.ops.base import known_product

Reading = bool | int | float | str
_Read = TypeVar("_Read", bound=Callable[[Any], Reading | list[Reading]])


@dataclass(frozen=True)
class Measure:
    """`read` gives one reading, or several that must all be within a limit."""

    name: str
    meaning: str
    gives: type[Reading]
    kinds: tuple[type[Op], ...]
    read: Callable[[Any], Reading | list[Reading]]

    def readings(self, op: Op) -> list[Reading]:
        found = self.read(op) if isinstance(op, self.kinds) else []
        return found if isinstance(found, list) else [found]


MEASURES: dict[str, Measure] = {}


def _measure(gives: type[Reading], meaning: str, *kinds: type[Op]) -> Callable[[_Read], _Read]:
    def register(read: _Read) -> _Read:
        MEASURES[read.__name__] = Measure(read.__name__, meaning, gives, kinds, read)
        return read

    return register


def _input_maps(op: Op) -> list[Value]:
    """The inputs that are feature maps, and not weights, indices or sizes."""
    if isinstance(op, ops.Opaque):
        return [value for value in op.inputs if value.data is None][:1]
    if isinstance(op, ops.Convolution | ops.FullyConnected | ops.Gather | ops.GatherNd | ops.Deferred):
        return op.inputs[:1]
    return op.inputs


def _feature_maps(op: Op) -> list[Value]:
    return [*_input_maps(op), *op.outputs]


def _sizes(value: Value) -> tuple[int, ...]:
    """A size that is not a number counts as 1."""
    return tuple(size if isinstance(size, int) else 1 for size in value.shape or ())


def _nhwc(value: Value) -> tuple[int, ...]:
    return (1, 1, 1, 1, *_sizes(value))[-4:]


# Tensors


@_measure(str, "the type of each input and output", Op)
def dtype(op: Op) -> list[Reading]:
    return [str(value.dtype) for value in _feature_maps(op)]


@_measure(str, "the type of each input", Op)
def input_dtype(op: Op) -> list[Reading]:
    return [str(value.dtype) for value in _input_maps(op)]


@_measure(bool, "whether every size is a number", Op)
def fixed_shape(op: Op) -> bool:
    return all(value.type.is_static for value in _feature_maps(op))


@_measure(bool, "whether each 8-bit or 16-bit input and output has one scale and zero point", Op)
def quantised(op: Op) -> bool:
    narrow = (value for value in _feature_maps(op) if value.dtype.kind in "iu" and value.dtype.itemsize <= 2)
    return all(value.quant is not None and value.quant.per_tensor for value in narrow)


@_measure(bool, "whether the inputs and outputs share their scale and zero point", Op)
def same_quantisation(op: Op) -> bool:
    return len({value.quant for value in _feature_maps(op)}) <= 1


@_measure(int, "the zero point of each input", Op)
def zero_point(op: Op) -> list[Reading]:
    return [point for value in _input_maps(op) if value.quant for point in value.quant.zero_points]


@_measure(int, "the zero point of each output", Op)
def output_zero_point(op: Op) -> list[Reading]:
    return [point for value in op.outputs if value.quant for point in value.quant.zero_points]


@_measure(float, "the greatest finite scale among the inputs, weights and outputs", Op)
def greatest_scale(op: Op) -> float:
    quants = (value.quant for value in (*op.inputs, *op.outputs) if value.quant)
    return max((max(filter(math.isfinite, quant.scales), default=0) for quant in quants), default=0)


@_measure(int, "the input's number of axes", Op)
def rank(op: Op) -> list[Reading]:
    return [len(_sizes(value)) for value in _input_maps(op)]


@_measure(int, "the product of the input's sizes before the last three", Op)
def batch(op: Op) -> list[Reading]:
    return [math.prod(_sizes(value)[:-3]) for value in _input_maps(op)]


@_measure(int, "the input's channels", Op)
def channels(op: Op) -> list[Reading]:
    axis = (
        op.axis if isinstance(op, ops.AlongAxis) else 1 if isinstance(op, ops.Spatial) and not op.channels_last else -1
    )
    return [(_sizes(value) or (1, 1))[axis] for value in _input_maps(op)]


@_measure(int, "the input's elements", Op)
def elements(op: Op) -> list[Reading]:
    return [known_product(value.shape) for value in _input_maps(op)]


@_measure(int, "the input's elements for each channel", Op)
def positions(op: Op) -> list[Reading]:
    pairs = zip(MEASURES["elements"].readings(op), MEASURES["channels"].readings(op), strict=True)
    return [int(count) // max(int(depth), 1) for count, depth in pairs]


@_measure(bool, "whether one input has as many elements as the output", ops.Binary)
def full_size_input(op: ops.Binary) -> bool:
    return any(known_product(value.shape) == known_product(op.output.shape) for value in op.inputs)


# Weights


@_measure(bool, "whether the weights are constants", ops.Convolution, ops.FullyConnected)
def constant_weights(op: ops.Convolution | ops.FullyConnected) -> bool:
    return op.weights.data is not None


@_measure(bool, "whether the bias is a constant, or absent", ops.Convolution, ops.FullyConnected)
def constant_bias(op: ops.Convolution | ops.FullyConnected) -> bool:
    return op.bias is None or op.bias.data is not None


@_measure(str, "the weights' type", ops.Convolution, ops.FullyConnected)
def weight_dtype(op: ops.Convolution | ops.FullyConnected) -> str:
    return str(op.weights.dtype)


@_measure(int, "the greatest sum of one filter's absolute weights", ops.Convolution, ops.FullyConnected)
def weight_sum(op: ops.Convolution | ops.FullyConnected) -> list[Reading]:
    weights = op.weights
    if weights.data is None or weights.quant is None or weights.dtype.itemsize != 1:
        return []
    magnitudes = np.abs(weights.data - weights.quant.broadcast(weights.data.ndim)[1].astype(np.int16))
    filters = (
        op.filters(magnitudes) if isinstance(op, ops.Convolution) else magnitudes.T if op.transposed else magnitudes
    )
    return [int(filters.reshape(len(filters), -1).sum(axis=1, dtype=np.int64).max())]


@_measure(int, "the number of groups", ops.Convolution)
def groups(op: ops.Convolution) -> int:
    return op.groups


@_measure(int, "the output channels for each input channel of a depthwise convolution", ops.Conv)
def depth_multiplier(op: ops.Conv) -> int:
    return op.filter_shape[0] // op.groups if op.is_depthwise else 1


@_measure(int, "the kernel's cells times the input's channels, rounded up to a multiple of 8", ops.Convolution)
def aligned_filter_size(op: ops.Convolution) -> int:
    return math.prod(op.kernel) * -(-op.filter_shape[-1] * op.groups // 8) * 8


# Windows


@_measure(int, "the stride on each axis", ops.Windowed)
def stride(op: ops.Windowed) -> list[Reading]:
    return list(op.strides)


@_measure(int, "the greatest stride on an axis with more than one output", ops.Conv, ops.Pool)
def moving_stride(op: ops.Windowed) -> int:
    counts = op.split(op.output.shape)[1] if op.output.shape else (None,) * len(op.strides)
    return max(1 if count == 1 else step for step, count in zip(op.strides, counts, strict=True))


@_measure(int, "the greatest dilation", ops.Windowed)
def dilation(op: ops.Windowed) -> int:
    return max(op.dilations)


@_measure(int, "the number of axes that the window slides over", ops.Windowed)
def spatial_rank(op: ops.Windowed) -> int:
    return len(op.strides)


@_measure(int, "the kernel's size on each axis", ops.Windowed)
def kernel(op: ops.Windowed) -> list[Reading]:
    return list(op.kernel)


@_measure(int, "the kernel's size on the first axis", ops.Windowed)
def kernel_height(op: ops.Windowed) -> int:
    return op.kernel[0]


@_measure(int, "the kernel's cells", ops.Windowed)
def kernel_area(op: ops.Windowed) -> int:
    return math.prod(op.kernel)


@_measure(int, "the most cells that the operator itself pads on one side", ops.Windowed)
def padding(op: ops.Windowed) -> int:
    pads = op.pads_for(op.input.shape)
    return max(op.spans) // 2 if pads is None else max(map(max, pads))


@_measure(bool, "whether the output's size is rounded up", ops.Pool)
def ceil_mode(op: ops.Pool) -> bool:
    return op.ceil_mode


@_measure(bool, "whether no stride exceeds the kernel, and every pad is less than it", ops.ConvTranspose)
def kernel_covers_stride(op: ops.ConvTranspose) -> bool:
    axes = zip(op.kernel, op.strides, op.pads_for(None) or (), strict=True)
    return all(step <= taps > max(pads) for taps, step, pads in axes)


@_measure(bool, "whether the strides are equal, apart from axes where input and kernel are 1", ops.ConvTranspose)
def uniform_stride(op: ops.ConvTranspose) -> bool:
    sizes = op.split(_sizes(op.input))[1]
    return (
        len({s for s, taps, size in zip(op.strides, op.kernel, sizes, strict=True) if (s, taps, size) != (1, 1, 1)})
        <= 1
    )


@_measure(bool, "whether the output is input × stride, with or without the kernel's overhang", ops.ConvTranspose)
def whole_strides(op: ops.ConvTranspose) -> bool:
    axes = list(zip(op.split(_sizes(op.input))[1], op.strides, op.spans, strict=True))
    same = tuple(size * step for size, step, _ in axes)
    valid = tuple(size * step + max(span - step, 0) for size, step, span in axes)
    return op.split(_sizes(op.output))[1] in (same, valid)


# Resizing


def _factors(op: ops.Resize) -> list[float]:
    ends = int(op.coordinates == "align_corners")
    pairs = zip(op.split(_sizes(op.input))[1], op.split(_sizes(op.output))[1], strict=True)
    return [(new - ends) / (old - ends) if old > ends else new for old, new in pairs if (old, new) != (1, 1)]


@_measure(float, "the factor on each axis that is not 1 before and after", ops.Resize)
def scale_factor(op: ops.Resize) -> list[Reading]:
    return list(_factors(op))


@_measure(int, "the input's height times its width", ops.Resize)
def image_cells(op: ops.Resize) -> int:
    return math.prod(op.split(_sizes(op.input))[1])


@_measure(int, "the output's height and width", ops.Resize)
def resized_size(op: ops.Resize) -> list[Reading]:
    return list(op.split(_sizes(op.output))[1])


@_measure(bool, "whether the scale factors are equal", ops.Resize)
def uniform_scale(op: ops.Resize) -> bool:
    return len(set(_factors(op))) <= 1


@_measure(bool, "whether it samples at half-pixel centres", ops.Resize)
def half_pixel(op: ops.Resize) -> bool:
    return op.coordinates.endswith("half_pixel")


# Axes


def _reduced(op: ops.Reduce) -> list[int]:
    return [_sizes(op.input)[axis] for axis in op.axes] if op.input.shape else []


@_measure(int, "the size of each reduced axis", ops.Reduce)
def reduced_axis(op: ops.Reduce) -> list[Reading]:
    return list(_reduced(op))


@_measure(int, "the elements behind each output", ops.Reduce)
def reduced_elements(op: ops.Reduce) -> int:
    return math.prod(_reduced(op))


@_measure(bool, "whether it reduces the last axis while none of the last three sizes is 1", ops.Reduce)
def reduces_volume_depth(op: ops.Reduce) -> bool:
    return len(_sizes(op.input)) - 1 in op.axes and 1 not in _nhwc(op.input)[1:]


@_measure(bool, "whether it works along the last axis", ops.ArgReduce, ops.AlongAxis, ops.Concat, ops.Split)
def last_axis(op: ops.ArgReduce | ops.AlongAxis | ops.Concat | ops.Split) -> bool:
    return op.axis == len(_sizes(op.input)) - 1


@_measure(bool, "whether it gives logarithms", ops.Softmax)
def logarithmic(op: ops.Softmax) -> bool:
    return op.log


@_measure(int, "the axes between the batch axes and the one that it gathers along", ops.Gather)
def skipped_axes(op: ops.Gather) -> int:
    return op.axis - op.batch_dims


@_measure(int, "the step on each axis", ops.Slice)
def step(op: ops.Slice) -> list[Reading]:
    return [each for _, _, each in op.ranges]


@_measure(int, "the step on each axis other than the height and the width", ops.Slice)
def non_spatial_step(op: ops.Slice) -> list[Reading]:
    return [each for _, _, each in (*op.ranges[:-3], *op.ranges[-1:])]


@_measure(str, "how a pad fills: constant, reflect, symmetric, edge or wrap", ops.Pad)
def pad_mode(op: ops.Pad) -> str:
    return op.mode


@_measure(int, "the most rows that a transposition moves at once", ops.Transpose)
def transposed_rows(op: ops.Transpose) -> int:
    sizes = _sizes(op.input)
    outer = len(sizes[:-3])
    if op.order == tuple(range(len(sizes))):
        return 1
    if math.prod(sizes[:-3]) == 1 and op.order[:outer] == tuple(range(outer)):
        return max(sizes)
    return math.prod(sorted(sizes)[2:])
