"""Which operators compute in integers, and in how many bits."""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase

import numpy as np

from snugnet.consumers.micro import SOFTMAX_SUM
from snugnet.errors import InputError, UnsupportedError
from snugnet.ir import Graph, Op
from snugnet.ir.ops import ArgReduce, Concat, Gather, GatherNd, Int8Form, L2Norm, Norm, Pad, Reduce, Softmax
from snugnet.passes.clamps import clamp_bounds
from snugnet.passes.operands import Weighted
from snugnet.quantizer.statistics import Statistics

Widths = dict[Op, int]
"""The bits of each operator's activations. One that is left out computes in float."""

_FLAT_SOFTMAX = 1 / 8
"""Where no probability is greater, TFLite's steps of 1/256 waste three bits."""


def layer_name(op: Op) -> str:
    return op.name or op.output.name


def _can_be_int8(op: Op, wide: set[Op]) -> bool:
    if not op.inputs or any(value.dtype != np.float32 for value in (*op.data_inputs, *op.outputs)):
        return False
    if isinstance(op, Weighted):
        return op.input.data is None and all(value.data is not None for value in op.inputs[1:])
    if any(value.data is not None and not np.isfinite(value.data).all() for value in op.inputs):
        return False
    return op.int8_form is Int8Form.PORTABLE or (op in wide and op.kind in ("norm", "rsqrt"))


def can_be_wide(op: Op) -> bool:
    """Whether TFLite Micro has a 16-bit kernel for it, or for a spelling of it."""
    if isinstance(op, Pad):
        return op.mode == "constant"
    if isinstance(op, Gather):
        return op.inputs[1].data is not None and op.inputs[1].type.rank == 1 and not op.batch_dims
    if isinstance(op, Reduce):
        return not op.picks_cells
    return not isinstance(op, GatherNd | L2Norm | ArgReduce) and op.kind not in ("elu", "exp")


def is_copy(op: Op) -> bool:
    return op.selects_cells or clamp_bounds(op) is not None


def choose_widths(graph: Graph, kept_float: set[Op], wide: set[Op]) -> Widths:
    """Those of `wide` take 16 bits if they can. A copy does where it carries 16 bits from somewhere to somewhere."""
    chosen = _integer_operators(graph, kept_float, wide)
    widths = {op: 16 if op in wide and can_be_wide(op) else 8 for op in graph if op in chosen}
    copies = [op for op in widths if is_copy(op) and can_be_wide(op) and op not in wide]
    # From 0 to 2: only 8 bits are at hand or wanted, or floats are, or 16 bits are.
    given: dict[Op | None, int] = {op: 2 * (bits == 16) for op, bits in widths.items()}
    wanted, outputs = dict(given), set(graph.outputs)
    for op in copies:
        given[op] = max((given.get(v.producer, 1) for v in op.data_inputs if v.data is None), default=0)
    for op in reversed(copies):
        readers = [wanted.get(reader, 1) for value in op.outputs for reader in value.uses]
        wanted[op] = max([*readers, int(not outputs.isdisjoint(op.outputs))])
    return widths | {op: 16 for op in copies if given[op] * wanted[op] > 1}


def around_norms(graph: Graph) -> set[Op]:
    """Each norm, with the constant scales and offsets that follow it."""
    found: set[Op] = {op for op in graph if isinstance(op, Norm)}
    for op in graph:
        computed = [value.producer for value in op.inputs if value.data is None]
        if len(computed) == 1 and computed[0] in found and (op.kind in ("add", "mul") or op.moves_data):
            found.add(op)
    return {op for op in found if not op.moves_data}


def flat_softmaxes(graph: Graph, statistics: Statistics) -> set[Op]:
    """Those whose probabilities are too small for 8 bits, or whose rows are so long that TFLite Micro might abort."""
    return {
        op
        for op in graph
        if isinstance(op, Softmax) and not op.log and op.output in statistics.histograms
        if statistics.histograms[op.output].greatest < _FLAT_SOFTMAX or statistics.least_shares[op] < 4 / SOFTMAX_SUM
    }


def _integer_operators(graph: Graph, kept_float: set[Op], wide: set[Op]) -> set[Op]:
    """All that can, except `kept_float`, and copies that would only carry float operators' tensors."""
    able = {op for op in graph if op not in kept_float and _can_be_int8(op, wide)}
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
    if not chosen:
        # A model of nothing but copies and max pools.
        chosen = able
    if not chosen and not any(op.subgraphs for op in kept_float):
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


def stays_float(graph: Graph, int8: Widths) -> tuple[str, ...]:
    """The labels of the operators that compute in float."""
    floats = (op for op in graph if op not in int8 and any(value.dtype.kind == "f" for value in op.outputs))
    return tuple(op.label for op in floats if not (op.moves_data or isinstance(op, Concat)))
