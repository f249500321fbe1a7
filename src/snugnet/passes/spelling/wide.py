"""What TFLite Micro lacks in 16 bits, and GELU in any, from the 16-bit operators that it has."""

from __future__ import annotations

from typing import Any

import numpy as np

from snugnet.consumers.micro_kernels import MOST_JOINED
from snugnet.ir import Op, Quant, Value, is_quantized
from snugnet.ir.builder import Builder
from snugnet.ir.ops import Activation, Binary, DepthToSpace, FullyConnected, Gather, Quantize, SpaceToDepth, Unary
from snugnet.ir.ops.arithmetic import BinaryFunction
from snugnet.passes.clamps import has_one_scale
from snugnet.passes.engine import Editor, Outcome, Rule, rule

_LIMIT = 32767
_FRACTION = Quant.of(2**-15)
_SIGMOID_REACH = 32 / 3
"""Where TFLite's table of the sigmoid ends."""
_GATES = {"gelu": (1.5976, 0.070566), "gelu_tanh": (1.5957691, 0.0713548)}
"""The gate is the sigmoid of x times these factors of 1 and x²: for the exact GELU, to within 0.00015."""
_FLAT_FROM = 6
_MOST_PERMUTED = 2048


def _is_wide(op: Op) -> bool:
    return all(v.dtype == np.int16 and has_one_scale(v) and not v.real_zero for v in (op.input, op.output))


def _combined(
    make: Builder, function: BinaryFunction, x: Value, y: Value | float, to: Quant | float, **attributes: Any
) -> Value:
    """`to` is the result's quantisation, or the real value at which it saturates."""
    if not isinstance(y, Value):
        y = make.constant(np.sign(y) * _LIMIT, np.int16, Quant.of((abs(y) or 1) / _LIMIT))
    quant = to if isinstance(to, Quant) else Quant.of(to / _LIMIT)
    return make.emit(Binary([x, y], function=function, **attributes), quant=quant)


def _sigmoid(make: Builder, x: Value) -> Value:
    return make.emit(Unary([x], function="sigmoid"), quant=_FRACTION)


@rule(Unary)
def gelu_by_sigmoid(op: Unary, edit: Editor) -> Outcome:
    """An 8-bit result is within a step of the function's. A session makes one table of the chain."""
    is_narrow = all(v.dtype == np.int8 and has_one_scale(v) for v in (op.input, op.output))
    if op.function not in _GATES or not (is_narrow or _is_wide(op)):
        return None
    make, x, (linear, cubic) = edit.builder(op), op.input, _GATES[op.function]
    finer = 128 if is_narrow else 1
    if is_narrow:
        x = make.emit(Quantize([x]), dtype=np.int16, quant=Quant.of(x.q.scale / finer))
    rise = _combined(make, "mul", _combined(make, "mul", x, x, _FLAT_FROM**2), cubic, _FLAT_FROM**2 * cubic)
    slope = _combined(make, "add", rise, linear, _FLAT_FROM**2 * cubic + linear)
    gate = _sigmoid(make, _combined(make, "mul", x, slope, _SIGMOID_REACH))
    result = _combined(make, "mul", x, gate, Quant.of(op.output.q.scale / finer))
    return make.finish(make.quantize(result, op.output) if is_narrow else result)


@rule(Unary)
def wide_gated_function(op: Unary, edit: Editor) -> Outcome:
    if op.function not in ("silu", "hard_swish", "hard_sigmoid") or not _is_wide(op):
        return None
    make, x = edit.builder(op), op.input
    if op.function == "silu":
        return make.finish(_combined(make, "mul", x, _sigmoid(make, x), op.output.q))
    alpha, beta = (1 / 6, 0.5) if op.function == "hard_swish" else (op.alpha, op.beta)
    if alpha <= 0:
        return None
    # The sum saturates where the gate is 1.
    shifted = _combined(make, "add", x, beta / alpha, 1 / alpha, activation=Activation.RELU)
    if op.function == "hard_sigmoid":
        return make.finish(_combined(make, "mul", shifted, alpha, op.output.q))
    return make.finish(_combined(make, "mul", x, _combined(make, "mul", shifted, alpha, 1.0), op.output.q))


@rule(Binary)
def wide_prelu(op: Binary, edit: Editor) -> Outcome:
    """TFLite Micro wants 8-bit slopes there, and LiteRT has no such kernel."""
    if op.function != "prelu" or not _is_wide(op) or op.inputs[1].dtype != np.int16 or not has_one_scale(op.inputs[1]):
        return None
    make = edit.builder(op)
    negative = _combined(make, "mul", make.binary("minimum", op.input, 0), op.inputs[1], op.output.q)
    return make.finish(_combined(make, "add", make.binary("maximum", op.input, 0), negative, op.output.q))


@rule(DepthToSpace, SpaceToDepth)
def wide_blocks(op: DepthToSpace | SpaceToDepth, edit: Editor) -> Outcome:
    is_plain = op.channels_last and op.input.type.is_static and not getattr(op, "depth_first", False)
    if not _is_wide(op) or not is_plain or op.input.quant != op.output.quant:
        return None
    (batch, height, width, channels), block = op.input.sizes, op.block
    if isinstance(op, DepthToSpace):
        sizes = batch * height, width, block, channels // block
    else:
        sizes = batch * height // block, block, width // block, block * channels
    return edit.finish(op, edit.make.rearranged(op.input, sizes, (0, 2, 1, 3), op.output.sizes))


@rule(Gather)
def wide_gather(op: Gather, edit: Editor) -> Outcome:
    """A few runs of cells are sliced and joined. A shuffle of the channels is a product with ones and zeros."""
    x, indices = op.input, op.inputs[1].data
    if not is_quantized(x) or not _is_wide(op) or x.quant != op.output.quant or not x.type.is_static:
        return None
    if indices is None or indices.ndim != 1 or not indices.size or op.batch_dims:
        return None
    make, size = edit.builder(op), x.sizes[op.axis]
    indices = indices % size
    runs = np.split(indices, np.flatnonzero(np.diff(indices) != 1) + 1)
    if len(runs) <= MOST_JOINED:
        parts = [make.cut(x, {op.axis: range(int(run[0]), int(run[-1]) + 1)}) for run in runs]
        return make.finish(make.concat(parts, op.axis))
    if op.axis != len(x.sizes) - 1 or max(size, len(indices)) > _MOST_PERMUTED:
        return None
    ones = make.constant(np.eye(size)[indices], np.int8, Quant.of(1))
    zeros = make.constant(np.zeros(len(indices)), np.int64, Quant.of(x.q.scale))
    return make.finish(make.emit(FullyConnected([x, ones, zeros], keep_dims=True)))


WIDE_RULES: list[Rule[Any]] = [gelu_by_sigmoid, wide_gated_function, wide_prelu, wide_blocks, wide_gather]
