"""Comparing models around the operators that cannot be run.

An operator that is the same in both models, and is given the same inputs, has the same outputs. So its inputs are
compared as outputs are, and its outputs are made up as inputs are.
"""

from __future__ import annotations

from itertools import zip_longest
from typing import Any

import numpy as np

from snugnet import formats
from snugnet.errors import UnsupportedError
from snugnet.ir import Graph, Model, Op
from snugnet.ir.ops import Opaque
from snugnet.reference import refusal


def cut_out_unrunnable(first: Model, second: Model) -> tuple[Graph, Graph, list[Op]]:
    """Copies of both graphs without such operators, and those of the first. They must have the same, in one order."""
    graphs = first.graph.copy(), second.graph.copy()
    found = [[op for op in graph if refusal(op)] for graph in graphs]
    for old, new in zip_longest(*found):
        meaning = None if old is None or new is None else _meaning(old, first)
        if meaning is None or not _equal(meaning, _meaning(new, second)):
            op = old or new
            unlike = "" if meaning is None and old and new else ", and it is not the same in both models"
            problem = f"{op.label} cannot run: {refusal(op)}{unlike}"
            raise UnsupportedError(f"{problem}; verify with an outside runtime (--with)")
    for graph, unrunnable in zip(graphs, found, strict=True):
        for op in unrunnable:
            graph.remove(op)
            graph.inputs += op.outputs
            graph.outputs += op.inputs
    return graphs[0], graphs[1], found[0]


def _meaning(op: Op, model: Model) -> Any:
    """All that decides what the operator makes of its inputs' values. None where that is not known."""
    tensors = (*op.inputs, *op.outputs)
    if any(value.dtype.kind not in "biuf" for value in tensors) or any(value.shape is None for value in op.outputs):
        return None
    # An opaque operator can call the model's other graphs.
    if isinstance(op, Opaque) and (op.bodies or model.others):
        return None
    settings = formats.settings_of(op, model.format) if isinstance(op, Opaque) else op.attributes()
    types = [(value.dtype, value.quant) for value in tensors], [value.shape for value in op.outputs]
    return None if settings is None else [model.format, op.kind, settings, *types]


def _equal(first: Any, second: Any) -> bool:
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        return bool(np.array_equal(first, second))
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_equal(first[key], second[key]) for key in first)
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(_equal, first, second))
    return bool(first == second)
