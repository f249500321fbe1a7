"""What convolutions and fully connected layers share: which have kernels, and their dot product and epilogue."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from snugnet.codegen.isa import Dot, Isa
from snugnet.codegen.kernel import Numbers
from snugnet.codegen.kernels.epilogue import Epilogue
from snugnet.codegen.kernels.scaling import (
    Fields,
    Scaling,
    direct_scaling,
    down_scaling,
    fixed_scaling,
    float_scaling,
    floor_scaling,
    narrowed_scaling,
    wide_scaling,
)
from snugnet.codegen.kernels.staging import restored_number
from snugnet.codegen.language import I8, I16, I64, Type
from snugnet.ir import Array, is_quantized, ops
from snugnet.passes.operands import Weighted
from snugnet.plan.calls import Place
from snugnet.plan.context import Context
from snugnet.plan.fusion import Chain
from snugnet.plan.layers.sums import is_worth_flooring, lower_sum, output_steps
from snugnet.reference import parameters
from snugnet.reference.quantization import centered, output_bounds, uses_fixed_point

_DEEPEST_DIRECT = 600


class Factors(NamedTuple):
    """A layer's weights as [output channels, ...] and the product that they go through.

    With a `sum_factor`, the weights still lack that term, which the kernel adds through the inputs' sums.
    """

    dot: Dot
    filters: Array
    sum_factor: int
    reach: Array | int
    """Bounds the size of each channel's sum of centred products."""
    wide: bool = False
    """Whether the sums need 64 bits although the dot product's have 32."""

    def stored(self, compact: bool) -> Type:
        """With `compact`, weights take a byte if they fit one, and are widened as they are loaded."""
        return I8 if compact and _fits(self.filters, I8) else self.dot.weight


def _fits(values: Array, kind: Type) -> bool:
    return values.dtype == kind.dtype or bool(kind.limits[0] <= values.min() and values.max() <= kind.limits[1])


def wide_dot(isa: Isa) -> Dot:
    """For a dense layer's sums of 64 bits. Gathering them from 32-bit pieces is far faster, but takes more stack."""
    return Dot(I16, I16, 1, isa.dots[-1].lanes, I64) if isa.scarce_memory else isa.dots[-1]


def choose_factors(op: Weighted, dots: Sequence[Dot], row_sums: bool) -> Factors:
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
        return Factors(Dot(I16, I16, 1, dots[-1].lanes, I64), filters, 0, reach)
    for dot in dots:
        if dot.activation.bits < op.input.dtype.itemsize * 8:
            continue
        if dot.weight.bits > 8 or _fits(filters, dot.weight):
            return Factors(dot, filters, 0, reach)
        if row_sums and len(zero_points) == 1:
            excess = zero_points.copy().pop() - (128 if op.weights.dtype == np.uint8 else 0)
            return Factors(dot, filters + excess, -excess, reach)
    raise AssertionError("the last dot product of every back end takes 16-bit operands")


class Finish(NamedTuple):
    """A layer's epilogue, with its arguments and the constants of each output channel."""

    epilogue: Epilogue
    fields: Fields
    pointers: dict[str, Place]
    numbers: Numbers


def lower_epilogue(op: Weighted, chain: Chain, factors: Factors, context: Context) -> Finish:
    """For `factors.filters`, which may be only some of the taps."""
    count = len(factors.filters)
    bias = np.zeros(count, np.int64) if op.bias is None else op.bias.array.reshape(-1).astype(np.int64)
    padding = restored_number(context.zero_point(op.input), context.stored(op.input), factors.dot.activation)
    start = bias
    if padding:
        taps = factors.filters.reshape(count, -1)
        start = bias - padding * (taps.sum(1, dtype=np.int32).astype(np.int64) + factors.sum_factor * taps.shape[1])
    may_floor = chain.residual is None or uses_fixed_point(chain.residual)
    direct = _direct_scaling(op, chain, factors, bias, start, context)
    scaling, fields = direct or choose_scaling(op, bias, start, factors.reach, context, may_floor)
    fields = {name: np.broadcast_to(values, count) for name, values in fields.items()}

    last = chain.residual or op
    output, numbers = context.output(last, stored=context.stored(chain.output) if chain.table else None)
    epilogue = Epilogue(scaling, tuple(fields), output, lookup=chain.table is not None)
    pointers = {"input": context.place(op.input), "output": context.place(chain.output)}
    numbers |= {"padding": padding, "sum_factor": factors.sum_factor}
    if chain.residual is not None:
        swapped = chain.residual.input is not op.output
        other = chain.residual.inputs[not swapped]
        residual, extra = lower_sum(chain.residual, context, swapped, uses_fixed_point(op))
        low, high = (int(bound) - op.output.real_zero for bound in output_bounds(op))
        numbers |= {**extra, "inner_low": low, "inner_high": high}
        pointers["second"] = context.place(other)
        epilogue = epilogue._replace(residual=residual, residual_type=context.stored(other))
    if chain.table is not None:
        pointers["table"] = context.table(chain.table, output.type)
    return Finish(epilogue, fields, pointers, numbers)


def _direct_scaling(
    op: Weighted, chain: Chain, factors: Factors, bias: Array, start: Array, context: Context
) -> tuple[Scaling, Fields] | None:
    """The cheapest form, where a ReLU allows it. Deep layers would not notice, and their proofs mostly fail."""
    if not is_quantized(op.output) or parameters.has_wide_sums(op) or not is_worth_flooring(op, context):
        return None
    fixed, steps = uses_fixed_point(op), output_steps(op)
    if steps[0] != 0 or len(steps) < 2 or factors.filters[0].size > _DEEPEST_DIRECT:
        return None
    if chain.residual is not None and uses_fixed_point(chain.residual) != fixed:
        return None
    taps = factors.filters.reshape(len(bias), -1).astype(np.int16) + factors.sum_factor
    rising, falling = (side(taps, 0).sum(1, dtype=np.int64) for side in (np.maximum, np.minimum))
    least, most = (limit - op.input.real_zero for limit in Type.of(op.input.dtype).limits)
    low, high = bias + rising * least + falling * most, bias + rising * most + falling * least
    multiplier = parameters.linear_multipliers(op) if fixed else parameters.linear_factors(op)
    return direct_scaling(multiplier, start, low, high, steps[-1])


def choose_scaling(
    op: parameters.Linear, bias: Array, start: Array, reach: Array | int, context: Context, may_floor: bool = True
) -> tuple[Scaling, Fields]:
    """`start` is the bias with the share of the input's zero point."""
    if not is_quantized(op.output):
        return Scaling("none"), {"bias": start}
    fixed = uses_fixed_point(op)
    if parameters.has_wide_sums(op):
        scale = parameters.linear_multipliers(op) if fixed else parameters.linear_factors(op)
        # A microcontroller's kernels have a narrow form of their own.
        narrowed = None if context.isa.scarce_memory else narrowed_scaling(scale, start, reach)
        return narrowed or wide_scaling(scale, start)
    if not fixed:
        scaling, fields = float_scaling(parameters.linear_factors(op), np.abs(bias) + reach)
    else:
        negatives = output_bounds(op)[0] < op.output.real_zero
        multipliers = parameters.linear_multipliers(op)
        cheaper = down_scaling(multipliers, negatives) if context.isa.rounds_shifts else None
        if may_floor and is_worth_flooring(op, context):
            cheaper = floor_scaling(multipliers, bias - reach, bias + reach, output_steps(op))
        scaling, fields = cheaper or fixed_scaling(multipliers, bias - reach, bias + reach, 0, negatives)
    return scaling, {"bias": start, **fields}
