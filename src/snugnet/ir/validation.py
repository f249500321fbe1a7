"""Proof that a graph is consistent, before anything trusts its sizes, indices or scales."""

from __future__ import annotations

import contextlib
import math

from snugnet.errors import ModelError
from snugnet.ir import limits
from snugnet.ir.graph import Graph
from snugnet.ir.inference import refine_outputs
from snugnet.ir.ops import Convolution, Op
from snugnet.ir.ops.base import known_product
from snugnet.ir.types import shape_text, value_range
from snugnet.ir.value import Value


def validate(graph: Graph) -> None:
    """Raise ModelError unless the graph is sound. Shapes that were left open are filled in on the way."""
    if len(graph) > limits.MAX_OPERATORS:
        raise ModelError(f"the model has {len(graph):,} operators; the limit is {limits.MAX_OPERATORS:,}")
    defined: set[Value] = set()

    def define(value: Value) -> None:
        if value in defined:
            raise ModelError(f"tensor {value.name!r} is defined twice")
        check_tensor(value)
        defined.add(value)

    def require(value: Value, reader: str) -> None:
        if value in defined:
            return
        if value.data is None:
            cause = "before it is computed (a cycle, or a wrong order)" if value.producer else "but nothing defines it"
            raise ModelError(f"{reader} reads tensor {value.name!r} {cause}")
        define(value)

    for value in (*graph.inputs, *graph.defaults):
        define(value)
    for op in graph:
        for value in op.inputs:
            if value not in defined:
                require(value, op.label)
        refine_outputs(op)
        _check_at_some_rank(op)
        for value in op.outputs:
            if value.data is not None:
                op.fail(f"it writes to the constant {value.name!r}")
            define(value)
        op.check_operands()
    for value in graph.outputs:
        require(value, "the model's output")


def _check_at_some_rank(op: Op) -> None:
    """Where the first input's rank is not known, inference checks nothing. The attributes must still suit one rank."""
    shapes = [value.shape for value in op.inputs[1:] if value.shape is not None]
    if not op.inputs or op.input.shape is not None or len(shapes) < len(op.inputs) - 1:
        return
    if isinstance(op, Convolution) and not op.weights.type.is_static:
        return
    for rank in range(limits.MAX_RANK + 1):
        with contextlib.suppress(ModelError):
            op.infer([(None,) * rank, *shapes])
            return
    op.infer([(None,) * 4, *shapes])


def check_tensor(value: Value) -> None:
    if problem := _shape_problem(value) or _quant_problem(value):
        raise ModelError(f"tensor {value.name!r} {problem}")


def _shape_problem(value: Value) -> str | None:
    shape = value.shape or ()
    if len(shape) > limits.MAX_RANK:
        return f"has {len(shape)} axes; the limit is {limits.MAX_RANK}"
    if any(isinstance(size, int) and size < 0 for size in shape):
        return f"has a negative size: {shape_text(shape)}"
    if known_product(tuple(size or 1 for size in shape)) * value.dtype.itemsize > limits.MAX_TENSOR_BYTES:
        return f"of shape {shape_text(shape)} is beyond the limit of {limits.MAX_TENSOR_BYTES >> 30} GiB"
    if value.data is not None and (value.data.shape, value.data.dtype) != (value.shape, value.dtype):
        return f"is declared {value.type} but holds {value.data.dtype}{shape_text(value.data.shape)}"
    return None


def _quant_problem(value: Value) -> str | None:
    quant = value.quant
    if quant is None:
        return None
    if not quant.scales or len(quant.scales) != len(quant.zero_points):
        return f"has {len(quant.scales)} scales and {len(quant.zero_points)} zero points"
    if not quant.per_tensor and value.shape is not None:
        size = value.shape[quant.axis] if quant.axis in range(len(value.shape)) and quant.axis is not None else 0
        if isinstance(size, int) and size != len(quant.scales):
            return f"of shape {shape_text(value.shape)} has {len(quant.scales)} scales on axis {quant.axis}"
    low, high = value_range(value.dtype)
    if min(quant.zero_points) < low or max(quant.zero_points) > high:
        return f"has a zero point outside the range of {value.dtype}"
    # Real files give zero and infinite scales to weights that are all zero, so those pass.
    if min(quant.scales) < 0 or math.isnan(sum(quant.scales)):
        return "has a scale that is negative or not a number"
    return None
