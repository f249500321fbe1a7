"""Clamps, as operators of their own and as activations fused into the operator before."""

from __future__ import annotations

import math

import numpy as np

from snugnet.ir import Op, Value
from snugnet.ir.ops import Activation, Binary, FullyConnected, Rounding, Unary, Windowed
from snugnet.ir.types import value_range
from snugnet.passes.engine import Editor, Outcome, rule
from snugnet.reference import functions
from snugnet.reference.quantization import Bounds, quantize, stored_bounds

_FLOAT32_MAX = float(np.finfo(np.float32).max)


def clamp_bounds(op: Op | None) -> Bounds | None:
    """The real values that `op` holds its input between, if that is all it does."""
    bounds = functions.clamp_bounds(op) if isinstance(op, Unary) else None
    if bounds is None:
        return None
    # Old ONNX files spell an absent bound as the largest float.
    return -math.inf if bounds[0] <= -_FLOAT32_MAX else bounds[0], math.inf if bounds[1] >= _FLOAT32_MAX else bounds[1]


def clamp(value: Value, bounds: Bounds, rounding: Rounding) -> Unary:
    """The plainest operator that holds `value` between these bounds."""
    plain = (Unary([value], function=name, rounding=rounding) for name in ("relu", "relu6", "relu_n1_to_1"))
    general = Unary([value], function="clip", alpha=bounds[0], beta=bounds[1], rounding=rounding)
    return next((op for op in plain if clamp_bounds(op) == bounds), general)


def stored_number(number: float, tensor: Value, rounding: Rounding) -> float:
    """What a tensor stores for a real number."""
    with np.errstate(all="ignore"):
        return float(number) if tensor.quant is None else int(quantize(tensor, np.array(number, np.float32), rounding))


def has_one_scale(value: Value) -> bool:
    """Whether the tensor is quantised with a single scale that can be divided by."""
    return value.quant is not None and value.quant.per_tensor and 0 < value.quant.scale < math.inf


def takes_activation(op: Op | None) -> bool:
    if isinstance(op, Binary):
        return op.function in ("add", "sub", "mul")
    return isinstance(op, Windowed | FullyConnected)


@rule(Unary)
def fuse_activation(op: Unary, edit: Editor) -> Outcome:
    """Drop a clamp that changes nothing, or make it the activation of the operator before."""
    bounds, source, maker = clamp_bounds(op), op.input, op.input.producer
    if bounds is None or (source.dtype, source.quant) != (op.output.dtype, op.output.quant):
        return None
    if source.dtype.kind != "f" and not has_one_scale(source):
        return None
    wanted = stored_number(bounds[0], source, op.rounding), stored_number(bounds[1], source, op.rounding)
    if wanted == value_range(source.dtype):
        return edit.forward(op.output, source)
    if maker is None or not takes_activation(maker) or edit.only_reader(source) is not op:
        return None
    held = stored_bounds(source, maker.attributes()["activation"].bounds)
    wanted = max(wanted[0], held[0]), min(wanted[1], held[1])
    for activation in Activation:
        if stored_bounds(source, activation.bounds) == wanted:
            return edit.replace(op, maker.clone(maker.inputs, activation=activation))
    return None


def split_activation(op: Op, edit: Editor) -> Outcome:
    """Make the activation that is fused into `op` an operator of its own."""
    activation = op.fused_activation
    if activation is Activation.NONE:
        return None
    result = op.output
    bare = op.clone(op.inputs, activation=Activation.NONE)
    unclamped = edit.emit(bare, f"{result.name}_unclamped", dtype=result.dtype, quant=result.quant)
    return edit.replace(op, clamp(unclamped, activation.bounds, Rounding.INTEGER), keep_name=False)
