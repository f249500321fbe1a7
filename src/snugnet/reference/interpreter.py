"""Runs operators and graphs on arrays."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from snugnet.errors import InputError, UnsupportedError
from snugnet.ir import Array, Graph, Op, Value, limits, ops
from snugnet.ir.types import element_count, shape_text
from snugnet.reference.quantization import carried
from snugnet.reference.refusals import branches, refusal
from snugnet.reference.semantics import semantics_of


def evaluate(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    """The graph's outputs, as new arrays. Each inner tensor is dropped after its last reader."""
    known = _run(graph, _bind_inputs(graph, inputs), keep_all=False)
    return [_array_of(value, known).copy() for value in graph.outputs]


def evaluate_all(graph: Graph, inputs: Sequence[Array]) -> dict[Value, Array]:
    """Every input, computed tensor and output. The arrays may share memory with each other and with constants."""
    known = _run(graph, _bind_inputs(graph, inputs), keep_all=True)
    return known | {value: _array_of(value, known) for value in graph.outputs}


def evaluate_body(graph: Graph, arguments: Sequence[Array]) -> list[Array]:
    """The outputs of a graph within an operator, which has checked the arguments' types. They may be views."""
    known = _run(graph, graph.defaults | dict(zip(graph.inputs, arguments, strict=True)), keep_all=False)
    return [_array_of(value, known) for value in graph.outputs]


def evaluate_op(op: Op, arrays: Sequence[Array]) -> list[Array]:
    """One operator's outputs, C-ordered and perhaps views of its inputs.

    Shapes come from the arrays; types and quantisation come from the operator's tensors.
    """
    if reason := refusal(op):
        raise UnsupportedError(f"{op.label} cannot run: {reason}")
    return _evaluate_accepted(op, [np.asarray(array) for array in arrays])


def _bind_inputs(graph: Graph, inputs: Sequence[Array]) -> dict[Value, Array]:
    if len(inputs) != len(graph.inputs):
        raise InputError(f"the model takes {len(graph.inputs)} inputs, not {len(inputs)}")
    known = dict(zip(graph.inputs, map(np.asarray, inputs), strict=True))
    for value, array in known.items():
        if array.dtype != value.dtype or value.type.rank not in (None, array.ndim):
            given = f"{array.dtype}{shape_text(array.shape)}"
            raise InputError(f"input {value.name!r} must be {value.dtype}{shape_text(value.shape)}, not {given}")
    return graph.defaults | known


def _array_of(value: Value, known: dict[Value, Array]) -> Array:
    array = known.get(value)
    return value.array if array is None else array


def _run(graph: Graph, known: dict[Value, Array], keep_all: bool) -> dict[Value, Array]:
    last_mention = {value: op for op in graph for value in (*op.outputs, *op.inputs)}
    outputs = set(graph.outputs)
    for op in graph:
        known.update(zip(op.outputs, evaluate_op(op, [_array_of(value, known) for value in op.inputs]), strict=True))
        for value in () if keep_all else (*op.inputs, *op.outputs):
            if last_mention[value] is op and value not in outputs:
                known.pop(value, None)
    return known


def _evaluate_accepted(op: Op, arrays: list[Array]) -> list[Array]:
    if isinstance(op, ops.Deferred):
        return _evaluate_deferred(op, arrays)
    if isinstance(op, ops.Composite):
        known = [Value.constant(value.name, array, value.quant) for value, array in zip(op.inputs, arrays, strict=True)]
        return evaluate(op.define(known), arrays)
    if isinstance(op, ops.Opaque):
        return _evaluate_branch(op, arrays)
    if isinstance(op, ops.Convolution) and op.weights.shape != arrays[1].shape:
        op = op.clone(list(map(_with_shape_of, op.inputs, arrays)), outputs=op.outputs)
    if (compute := semantics_of(type(op))) is None:
        raise UnsupportedError(f"{op.label} cannot run: only a kernel computes it")
    _check_sizes(op, arrays)
    with np.errstate(all="ignore"):
        if op.moves_data and not isinstance(op, ops.Identity | ops.Stack):
            arrays = [carried(op, op.input, arrays[0]), *arrays[1:]]
        result = compute(op, *arrays)
        results = result if isinstance(result, list) else [result]
        return [np.asarray(array, value.dtype, order="C") for value, array in zip(op.outputs, results, strict=True)]


def _check_sizes(op: Op, arrays: list[Array]) -> None:
    """Shapes that only a run reveals have not been validated yet."""
    for value, shape in zip(op.outputs, op.infer([array.shape for array in arrays]), strict=True):
        if (element_count(shape) or 0) * value.dtype.itemsize > limits.MAX_TENSOR_BYTES:
            op.fail(
                f"its output of shape {shape_text(shape)} is beyond the limit of {limits.MAX_TENSOR_BYTES >> 30} GiB"
            )
        cells = max([element_count(shape) or 0, *(array.size for array in arrays[:1])])
        if cells > limits.MAX_REFERENCE_CELLS and not isinstance(op, ops.View | ops.ShapeOf):
            limit = limits.MAX_REFERENCE_CELLS
            raise UnsupportedError(
                f"{op.label} cannot run: it has {cells:,} cells, and the limit in NumPy is {limit:,}"
            )


def _with_shape_of(value: Value, array: Array) -> Value:
    return Value(value.name, value.type.with_shape(array.shape), value.data, value.source)


def _evaluate_deferred(op: ops.Deferred, arrays: list[Array]) -> list[Array]:
    inputs = list(map(_with_shape_of, op.inputs, arrays))
    for position in op.needs:
        inputs[position].data = arrays[position]
    bound = op.bind(inputs)
    bound = bound.clone(bound.inputs, outputs=op.outputs, name=op.name, rounding=op.rounding)
    bound.infer([value.sizes for value in bound.inputs])
    bound.check_operands()
    known = dict(zip(inputs, arrays, strict=True))
    return evaluate_op(bound, [_array_of(value, known) for value in bound.inputs])


def _evaluate_branch(op: ops.Opaque, arrays: list[Array]) -> list[Array]:
    if not arrays or arrays[0].size != 1:
        op.fail("its condition is not a single value")
    body = branches(op)[0 if arrays[0].item() else 1]
    outer = {value.name: array for value, array in zip(op.inputs, arrays, strict=True)}
    if len(body.outputs) != len(op.outputs) or any(value.name not in outer for value in body.inputs):
        op.fail("a branch does not match its inputs and outputs")
    known = _run(body, body.defaults | {value: outer[value.name] for value in body.inputs}, keep_all=False)
    return [_array_of(value, known) for value in body.outputs]
