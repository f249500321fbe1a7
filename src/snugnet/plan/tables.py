"""Whatever is a function of one narrow tensor, cell by cell, becomes one table that the reference fills in."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from snugnet.ir import Array, Graph, Op, Value, is_quantized, ops
from snugnet.passes.engine import apply_rules
from snugnet.plan.wide_functions import is_widening, needs_no_table
from snugnet.reference import evaluate_op
from snugnet.reference.movement import concat_part
from snugnet.reference.quantization import activated, carried, rescales


@dataclass(eq=False, repr=False, kw_only=True)
class Table(ops.Elementwise):
    """`entries` has the output for each pattern of the input's bits. `origin` is the last operator that it replaces."""

    entries: Array
    origin: str

    @property
    def kind(self) -> str:
        return self.origin

    def _check_operands(self) -> None:
        """The operators that it replaces were checked."""


def every_value(dtype: np.dtype[np.generic]) -> Array:
    """In the order of their bit patterns."""
    return np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype)


def tabulate(graph: Graph) -> None:
    """Afterwards no copy changes a quantisation, and no chain of element-wise operators has a narrow input alone."""
    for op in graph:
        _requantize_first(graph, op)
    functions: dict[Value, tuple[Value, Array]] = {}
    for op in graph:
        if functions.keys().isdisjoint(op.inputs) and needs_no_table(op):
            continue
        found = _as_function(op, functions)
        if found is None:
            continue
        root, entries = functions[op.output] = found
        if (
            op.input is root
            and (isinstance(op, ops.Dequantize | ops.Cast | ops.Identity | Table) or is_widening(op))
            and op.output.dtype.itemsize > 1
        ):
            continue
        graph.add(Table([root], outputs=op.outputs, name=op.name, entries=entries, origin=op.kind), before=op)
        graph.remove(op)
    if functions:
        apply_rules(graph, [])


def _is_narrow(value: Value) -> bool:
    return value.dtype.kind in "iu" and value.dtype.itemsize <= 2


def _as_function(op: Op, functions: dict[Value, tuple[Value, Array]]) -> tuple[Value, Array] | None:
    """The one tensor that the operator's output depends on, and the output for each of its values."""
    if not isinstance(op, ops.Elementwise) or (isinstance(op, ops.Identity) and op.input not in functions):
        return None
    if op.output.dtype.kind not in "biuf" or any(v.quant and not v.quant.per_tensor for v in (*op.inputs, op.output)):
        return None
    roots = {functions[v][0] if v in functions else v for v in op.inputs if v.data is None or v.data.size != 1}
    root = roots.pop() if len(roots) == 1 else None
    if root is None or not _is_narrow(root) or root.type.rank != op.output.type.rank:
        return None
    arrays = [
        functions[v][1] if v in functions else every_value(v.dtype) if v is root else v.array.reshape(())
        for v in op.inputs
    ]
    if isinstance(op, Table):
        return root, op.entries[arrays[0].view(f"u{arrays[0].itemsize}")]
    return root, evaluate_op(op, arrays)[0]


def _requantize_first(graph: Graph, op: Op) -> None:
    """Give a copying operator inputs in its output's quantisation."""
    if not op.picks_cells or isinstance(op, ops.Identity) or (isinstance(op, ops.MaxPool) and op.count_pads):
        return
    inputs = list(op.inputs)
    for position, value in enumerate(inputs if op.joins_inputs else inputs[:1]):
        clamps = isinstance(op, ops.Concat) and op.activation is not ops.Activation.NONE
        if not is_quantized(value) or not (
            clamps or (value.quant != op.output.quant and (isinstance(op, ops.Concat) or rescales(op, value)))
        ):
            continue
        stored = every_value(value.dtype)
        with np.errstate(all="ignore"):
            entries = (
                activated(op, concat_part(op, value, stored))
                if isinstance(op, ops.Concat)
                else carried(op, value, stored)
            )
        table = Table([value], entries=entries.astype(op.output.dtype), origin="quantize")
        inputs[position] = graph.emit(table, value.name, dtype=op.output.dtype, quant=op.output.quant, before=op)
    graph.set_inputs(op, inputs)
    if isinstance(op, ops.Concat) and is_quantized(op.output):
        op.activation = ops.Activation.NONE
