"""Which operators become int8."""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase

import numpy as np

from snugnet.errors import InputError, UnsupportedError
from snugnet.ir import Graph, Op
from snugnet.ir.ops import Int8Form
from snugnet.passes.operands import Weighted


def layer_name(op: Op) -> str:
    return op.name or op.output.name


def _can_be_int8(op: Op) -> bool:
    if not op.inputs or any(value.dtype != np.float32 for value in (*op.data_inputs, *op.outputs)):
        return False
    if isinstance(op, Weighted):
        return op.input.data is None and all(value.data is not None for value in op.inputs[1:])
    if any(value.data is not None and not np.isfinite(value.data).all() for value in op.inputs):
        return False
    return op.int8_form is Int8Form.PORTABLE


def int8_operators(graph: Graph, kept_float: set[Op]) -> set[Op]:
    """All that can, except `kept_float`, and copies that would only carry float operators' tensors."""
    able = {op for op in graph if op not in kept_float and _can_be_int8(op)}
    chosen = {op for op in able if not op.selects_cells}
    for op in graph:
        # An input of the model that an int8 operator reads is at hand in int8, to be joined to such a result.
        others = [value for value in op.data_inputs if value.producer is not None or chosen.isdisjoint(value.uses)]
        if op in able and others and all(value.producer in chosen or value.data is not None for value in others):
            chosen.add(op)
    outputs = set(graph.outputs)
    for op in reversed(graph.ops):
        if op in able and all(value not in outputs and chosen.issuperset(value.uses) for value in op.outputs):
            chosen.add(op)
    if not chosen and not kept_float:
        # A model of nothing but copies and max pools.
        chosen = able
    if not chosen:
        raise UnsupportedError("the model has no float32 operator that can be quantised")
    return chosen


def named_operators(graph: Graph, patterns: Sequence[str]) -> set[Op]:
    """The operators whose name in the report is one of `patterns`, or matches one with its wildcards."""
    found: set[Op] = set()
    for pattern in patterns:
        matches = {op for op in graph if layer_name(op) == pattern or fnmatchcase(layer_name(op), pattern)}
        if not matches:
            raise InputError(f"no layer is named {pattern!r}; the report of a run without keep_float lists the names")
        found |= matches
    return found


def tail_operators(graph: Graph) -> set[Op]:
    """Those after the last layers with weights, if any of them computes."""
    tail: set[Op] = set()
    for op in reversed(graph.ops):
        if not isinstance(op, Weighted) and all(tail.issuperset(value.uses) for value in op.outputs):
            tail.add(op)
    has_layers = any(isinstance(op, Weighted) for op in graph)
    return tail if has_layers and not all(op.moves_data for op in tail) else set()


def stays_float(graph: Graph, int8: set[Op]) -> tuple[str, ...]:
    """The labels of the operators that compute in float."""
    floats = (op for op in graph if op not in int8 and any(value.dtype.kind == "f" for value in op.outputs))
    return tuple(op.label for op in floats if not op.moves_data)
