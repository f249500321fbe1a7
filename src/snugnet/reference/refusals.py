"""Which operators have no semantics here, and why."""

from __future__ import annotations

import math

from snugnet.ir import Graph, Op, is_quantized, ops
from snugnet.reference.dynamic import is_hybrid
from snugnet.reference.parameters import Linear, weight_scales


def branches(op: Op) -> tuple[Graph, ...]:
    """The graphs for a true and a false condition if this is ONNX's If, and otherwise none."""
    return op.bodies if isinstance(op, ops.Opaque) and op.type_name == "If" and len(op.bodies) == 2 else ()


def refusal(op: Op) -> str | None:
    """Why the operator cannot be evaluated, or None if it can."""
    if isinstance(op, ops.Composite):
        return None
    if isinstance(op, ops.Opaque):
        inner = ((each, refusal(each)) for body in branches(op) for each in body)
        reasons = (f"a branch holds {each.label}: {reason}" for each, reason in inner if reason)
        return next(reasons, None) if branches(op) else op.reason
    for value in (*op.inputs, *op.outputs):
        if value.dtype.kind not in (
            "biufc" if isinstance(op, ops.RealFourier | ops.ComplexPart | ops.View) else "biuf"
        ):
            return f"tensor {value.name!r} has a type that snugnet does not compute with"
    if isinstance(op, ops.Control):
        held = (each for body in op.bodies for each in body)
        return next((f"it holds {each.label}: {reason}" for each in held if (reason := refusal(each))), None)
    if isinstance(op, ops.StateAccess):
        return None
    if op.moves_data or isinstance(op, ops.Deferred | ops.ShapeOf | ops.Fill | ops.Cast | ops.ArgReduce):
        return None
    if is_quantized(op.output) and not _only_picks(op) and not all(0 < s < math.inf for s in op.output.q.scales):
        return f"its output {op.output.name!r} has a scale that is zero or infinite"
    if op.needs_one_scale and is_quantized(op.output):
        for value in (op.input, op.output):
            if value.quant is not None and not value.quant.per_tensor:
                return f"tensor {value.name!r} has a scale for each channel"
    return _linear_refusal(op) if isinstance(op, Linear) else None


def _only_picks(op: Op) -> bool:
    return op.picks_cells and all(value.quant == op.output.quant for value in op.inputs)


def _linear_refusal(op: Linear) -> str | None:
    if not is_hybrid(op) and len({value.dtype.kind == "f" for value in (*op.inputs, op.output)}) > 1:
        return (
            "it mixes float and integer tensors, and is not float32 by int8 weights; 'snugnet quantize' makes it int8"
        )
    if not is_quantized(op.output) and not is_hybrid(op):
        return None
    for value in op.inputs[is_hybrid(op) : 2]:
        if value.quant is None:
            return f"tensor {value.name!r} has no scale"
    return "its weights' scales vary along an axis that it sums" if weight_scales(op) is None else None
