"""What convolutions and fully connected layers share: which have kernels, and their dot product and epilogue."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeGuard

import numpy as np

from snugnet.codegen.isa import Dot, Isa
from snugnet.codegen.kernel import Numbers
from snugnet.codegen.kernels.epilogue import Epilogue
from snugnet.codegen.kernels.scaling import Fields, Scaling, down_scaling, fixed_scaling, float_scaling, wide_scaling
from snugnet.codegen.kernels.staging import restored_number
from snugnet.codegen.language import I8, I16, I64, Type
from snugnet.ir import Array, Op, ops
from snugnet.plan.builder import Builder
from snugnet.plan.layers.sums import lower_sum
from snugnet.plan.steps import Place
from snugnet.reference import parameters
from snugnet.reference.quantization import centered, is_quantized, output_bounds, uses_fixed_point

if TYPE_CHECKING:
    from snugnet.plan.fusion import Chain

Weighted = ops.Convolution | ops.FullyConnected

_MOST_PHASES = 4096
"""Of a transposed convolution. Each has its own packed weights and its own step, however small the output is."""


def has_kernel(op: Op) -> TypeGuard[Weighted]:
    if not isinstance(op, Weighted) or any(value.data is None for value in op.inputs[1:]):
        return False
    if isinstance(op, ops.Convolution) and (not op.channels_last or len(op.strides) > 3):
        return False
    if isinstance(op, ops.ConvTranspose) and math.prod(op.strides) > _MOST_PHASES:
        return False
    source, weights = op.input, op.weights
    if source.dtype not in (np.int8, np.uint8, np.int16) or weights.dtype not in (np.int8, np.uint8):
        return False
    if source.quant is not None and not source.quant.per_tensor:
        return False
    return is_quantized(op.output) or (op.output.dtype == np.int32 and op.activation is ops.Activation.NONE)


def is_depthwise(op: Op) -> bool:
    """Whether the depthwise kernel takes it. With one input channel a convolution is simply dense."""
    if not isinstance(op, ops.Conv) or op.groups == 1 or op.filter_shape[-1] > 1:
        return False
    return len(op.strides) <= 2 and op.output.dtype.itemsize <= 2


class Operands(NamedTuple):
    """A layer's weights as [output channels, ...] and the product that they go through.

    With a `sum_factor`, the weights still lack that term, which the kernel adds through the inputs' sums.
    """

    dot: Dot
    filters: Array
    sum_factor: int
    reach: Array | int
    """Bounds the size of each channel's sum of centred products."""

    def stored(self, compact: bool) -> Type:
        """With `compact`, weights take a byte if they fit one, and are widened as they are loaded."""
        return I8 if compact and _fits(self.filters, I8) else self.dot.weight


def _fits(values: Array, kind: Type) -> bool:
    return values.dtype == kind.dtype or bool(kind.limits[0] <= values.min() and values.max() <= kind.limits[1])


def choose_operands(op: Weighted, dots: Sequence[Dot], row_sums: bool) -> Operands:
    """The fastest dot product that is exact for this layer."""

    def arranged(weights: Array) -> Array:
        if isinstance(op, ops.Convolution):
            return op.filters(weights)
        return weights.T if op.transposed else weights

    zero_points = set(op.weights.quant.zero_points) if op.weights.quant else {0}
    plain = zero_points == {0} and op.weights.dtype == np.int8
    filters = arranged(op.weights.array if plain else centered(op.weights, op.weights.array, np.int16))
    low, high = Type.of(op.input.dtype).limits
    largest = max(high - op.input.real_zero, op.input.real_zero - low)
    reach: Array | int = largest * filters[0].size * (128 if plain else 255)
    if np.max(reach) >= 2**27:
        reach = largest * np.abs(filters, dtype=np.int16).reshape(len(filters), -1).sum(1, dtype=np.int64)
    if parameters.has_wide_sums(op) and np.max(reach) >= 2**31:
        return Operands(Dot(I16, I16, 1, dots[-1].lanes, I64), filters, 0, reach)
    for dot in dots:
        if dot.activation.bits < op.input.dtype.itemsize * 8:
            continue
        if dot.weight.bits > 8 or _fits(filters, dot.weight):
            return Operands(dot, filters, 0, reach)
        if row_sums and len(zero_points) == 1:
            excess = zero_points.copy().pop() - (128 if op.weights.dtype == np.uint8 else 0)
            return Operands(dot, filters + excess, -excess, reach)
    raise AssertionError("the last dot product of every back end takes 16-bit operands")


class Finish(NamedTuple):
    """A layer's epilogue, with its arguments and the constants of each output channel."""

    epilogue: Epilogue
    fields: Fields
    pointers: dict[str, Place]
    numbers: Numbers


def lower_epilogue(op: Weighted, chain: Chain, operands: Operands, builder: Builder) -> Finish:
    """For `operands.filters`, which may be only some of the taps."""
    count = len(operands.filters)
    bias = np.zeros(count, np.int64) if op.bias is None else op.bias.array.reshape(-1).astype(np.int64)
    padding = restored_number(builder.zero_point(op.input), builder.stored(op.input), operands.dot.activation)
    start = bias
    if padding:
        taps = operands.filters.reshape(count, -1)
        start = bias - padding * (taps.sum(1, dtype=np.int32).astype(np.int64) + operands.sum_factor * taps.shape[1])
    scaling, fields = _scaling(op, bias, start, operands.reach, builder.isa)
    fields = {name: np.broadcast_to(values, count) for name, values in fields.items()}

    last = chain.residual or op
    output, numbers = builder.output(last, stored=builder.stored(chain.output) if chain.table else None)
    epilogue = Epilogue(scaling, tuple(fields), output, lookup=chain.table is not None)
    pointers = {"input": builder.place(op.input), "output": builder.place(chain.output)}
    numbers |= {"padding": padding, "sum_factor": operands.sum_factor}
    if chain.residual is not None:
        swapped = chain.residual.input is not op.output
        other = chain.residual.inputs[not swapped]
        residual, extra = lower_sum(chain.residual, builder, swapped)
        low, high = (int(bound) - op.output.real_zero for bound in output_bounds(op))
        numbers |= {**extra, "inner_low": low, "inner_high": high}
        pointers["second"] = builder.place(other)
        epilogue = epilogue._replace(residual=residual, residual_type=builder.stored(other))
    if chain.table is not None:
        pointers["table"] = builder.table(chain.table, output.type)
    return Finish(epilogue, fields, pointers, numbers)


def _scaling(op: Weighted, bias: Array, start: Array, reach: Array | int, isa: Isa) -> tuple[Scaling, Fields]:
    """`start` is the bias with the share of the input's zero point."""
    if not is_quantized(op.output):
        return Scaling("none"), {"bias": start}
    fixed = uses_fixed_point(op)
    if parameters.has_wide_sums(op):
        return wide_scaling(parameters.linear_multipliers(op) if fixed else parameters.linear_factors(op), start)
    if not fixed:
        scaling, fields = float_scaling(parameters.linear_factors(op), np.abs(bias) + reach)
    else:
        negatives = output_bounds(op)[0] < op.output.real_zero
        multipliers = parameters.linear_multipliers(op)
        down = down_scaling(multipliers, negatives) if isa.rounds_shifts else None
        scaling, fields = down or fixed_scaling(multipliers, bias - reach, bias + reach, 0, negatives)
    return scaling, {"bias": start, **fields}
