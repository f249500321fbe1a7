"""A norm as 16-bit operators that every runtime and NPU has.

Sixteen bits cannot hold the variance of both a quiet row and a loud one, and LiteRT and Vela interpolate an inverse
root from a table that is only good for large inputs. But a norm is blind to a factor on any row. So rough passes
first bring the rows' variances together, as many as the calibration data calls for, and the last pass is precise.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from snugnet.ir import Array, Quant, Value
from snugnet.ir.builder import Builder
from snugnet.ir.ops import Binary, Norm, Reduce, Unary
from snugnet.ir.ops.arithmetic import BinaryFunction
from snugnet.quantizer.ranges import WIDE_LIMIT, int16_parameters

_HEADROOM = 2
"""How many times further than in the calibration data a row may deviate."""
_WIDEST_RATIO = 12
"""Of the variances in the precise pass. It keeps them above the first five segments of the table."""
_ROUGH_RATIO = 64
_STEPS_PER_VARIANCE = 4
_MOST_ROUGH_PASSES = 3
_NEGLIGIBLE = 1e-3


@dataclass
class RowSpread:
    """Of the rows that a norm has read: the least and the greatest variance, and the greatest square."""

    least: float = math.inf
    greatest: float = 0.0
    square: float = 0.0
    crest: float = 1.0
    """The greatest ratio of a square to its row's variance."""

    def add(self, op: Norm, x: Array) -> None:
        squares = np.square(x - x.mean(op.axes, keepdims=True) if op.centred else x)
        variances, peaks = squares.mean(op.axes), squares.max(op.axes)
        # A constant row gives zeros whatever its factor.
        live = variances > _NEGLIGIBLE * op.epsilon
        self.least = min(self.least, float(variances.min(initial=math.inf, where=live)))
        self.greatest, self.square = max(self.greatest, float(variances.max())), max(self.square, float(peaks.max()))
        self.crest = max(self.crest, float((peaks[live] / variances[live]).max(initial=0)))


def integer_norm(make: Builder, op: Norm, x: Value, rows: RowSpread, result: Quant) -> Value:
    """The norm of the int16 tensor `x`, with the parameters `result`."""

    def combined(function: BinaryFunction, first: Value, second: Value | float, reach: float) -> Value:
        if not isinstance(second, Value):
            second = make.constant(WIDE_LIMIT, np.int16, Quant.of(second / WIDE_LIMIT))
        return make.emit(Binary([first, second], function=function), quant=int16_parameters(reach))

    def mean(value: Value, quant: Quant) -> Value:
        return make.emit(Reduce([value], function="mean", axes=op.axes, keep_dims=True), quant=quant)

    noise = (4 * x.q.scale) ** 2
    high = max(rows.greatest, noise) + op.epsilon
    low, square = min(max(rows.least, noise) + op.epsilon, high), max(rows.square, noise)
    # Each pass's factor applies to epsilon too. It is a tensor where rows differ in that, and else its greatest value.
    epsilon: Value | float = op.epsilon
    greatest_epsilon = op.epsilon
    if op.centred:
        x = combined("sub", x, mean(x, x.q), max(_HEADROOM * math.sqrt(square), x.q.scale * WIDE_LIMIT / 256))
    for passes in range(_MOST_ROUGH_PASSES + 1):
        squares = combined("mul", x, x, _HEADROOM**2 * square)
        least = _STEPS_PER_VARIANCE * squares.q.scale
        floor = max(high / _ROUGH_RATIO, least)
        is_last = (high <= _WIDEST_RATIO * low and low >= least) or passes == _MOST_ROUGH_PASSES or 4 * floor > high
        reach = _HEADROOM**2 * high
        variance = mean(squares, int16_parameters(reach))
        if isinstance(epsilon, Value) or epsilon > variance.q.scale / 2:
            variance = combined("add", variance, epsilon, reach)
        if is_last:
            break
        variance = combined("add", variance, floor, reach)
        root = make.emit(Unary([variance], function="rsqrt"), quant=int16_parameters(1.1 / math.sqrt(floor)))
        if isinstance(epsilon, Value) or greatest_epsilon > _NEGLIGIBLE * floor:
            gain = combined("mul", root, root, 1.21 / floor)
            epsilon = combined("mul", gain, epsilon, 1.21 * greatest_epsilon / floor)
        else:
            epsilon /= floor
        low, high, square = low / (low + floor), 1.0, min(rows.crest, square / floor)
        greatest_epsilon /= floor
        x = combined("mul", x, root, _HEADROOM * math.sqrt(square))
    root = make.emit(Unary([variance], function="rsqrt"), quant=int16_parameters(_HEADROOM**2 / math.sqrt(low)))
    return make.emit(Binary([x, root], function="mul"), quant=result)
