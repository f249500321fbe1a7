"""A model's graph in the form that the kernels take: folded, quantised throughout, and channels-last."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from snugnet.errors import InputError, UnsupportedError
from snugnet.formats import without_calls
from snugnet.ir import Graph, Model, Shape, is_quantized, ops, validate
from snugnet.ir.ops import Rounding
from snugnet.passes.constants import CONSTANT_RULES
from snugnet.passes.engine import Applied, Editor, Outcome, apply_rules, rule
from snugnet.passes.pads import PAD_RULES
from snugnet.plan.tables import tabulate
from snugnet.reference import refusal


def rounding_for(model: Model, arithmetic: str | None) -> Rounding:
    if arithmetic is None:
        return Rounding.INTEGER if model.format == "tflite" else Rounding.FLOAT
    if arithmetic not in tuple(Rounding):
        raise InputError(f"arithmetic must be 'integer' or 'float', not {arithmetic!r}")
    return Rounding(arithmetic)


def open_shapes(graph: Graph) -> list[Shape | None]:
    """The inputs' shapes, with a name for every size that a caller may choose."""
    return [
        None
        if (shape := value.type.open_shape) is None
        else tuple(f"{value.name}.{axis}" if size is None else size for axis, size in enumerate(shape))
        for value in graph.inputs
    ]


def kernel_form(model: Model, arithmetic: str | None, shapes: Sequence[Shape | None], *, tables: bool = True) -> Graph:
    """A rewritten copy for inputs of these shapes. Raises UnsupportedError for an operator that nothing can run.

    Only kernels can run `tables`; without them the graph suits the reference too.
    """
    rounding = rounding_for(model, arithmetic)
    graph = without_calls(model).graph.copy()
    graph.freeze_defaults()
    _set_input_shapes(graph, shapes)
    if any(op.rounding is Rounding.FLOAT for op in graph):
        from snugnet.passes.qdq import collapse_qdq

        collapse_qdq(graph)
    apply_rules(graph, CONSTANT_RULES)
    for op in graph:
        if reason := refusal(op):
            raise UnsupportedError(f"{op.label} cannot run: {reason}")
    _make_channels_last(graph)
    apply_rules(graph, [*CONSTANT_RULES, *PAD_RULES, _work_on_last_axes])
    for op in graph:
        if arithmetic is not None and rounding in op.roundings and is_quantized(op.output):
            op.rounding = rounding
    if tables:
        tabulate(graph)
    # No plan is written back, and a cached one should not need the readers' modules.
    graph.forget_sources()
    return graph


def _set_input_shapes(graph: Graph, shapes: Sequence[Shape | None]) -> None:
    """Declared shapes hold for the sizes in the file alone, so with any others they are inferred anew."""
    as_declared = all(
        value.type.is_static and value.shape == shape for value, shape in zip(graph.inputs, shapes, strict=True)
    )
    for value, shape in zip(graph.inputs, shapes, strict=True):
        value.type = value.type.with_shape(shape)
    for op in graph:
        for value in op.outputs:
            kept = as_declared and value.type.is_static
            rank = value.type.rank if isinstance(op, ops.Deferred | ops.Opaque) else None
            value.type = value.type.with_shape(value.shape if kept else None if rank is None else (None,) * rank)
    validate(graph)


def _make_channels_last(graph: Graph) -> None:
    turns = [op for op in graph if isinstance(op, ops.Transpose)]
    inner = any(op.input.producer is not None for op in turns)
    if inner or any(isinstance(op, ops.Spatial) and not op.channels_last for op in graph):
        from snugnet.passes.layout import to_channels_last

        to_channels_last(graph)


@rule(ops.Softmax, ops.Reduce)
def _work_on_last_axes(op: ops.Softmax | ops.Reduce, edit: Editor) -> Outcome:
    """The kernels take a softmax along the last axis, and a reduction over adjacent axes."""
    rank = op.input.type.rank
    axes = [op.axis] if isinstance(op, ops.Softmax) else sorted(op.axes)
    if rank is None or not axes or not is_quantized(op.input):
        return None
    if axes[-1] - axes[0] < len(axes) and (isinstance(op, ops.Reduce) or axes[0] == rank - 1):
        return None
    order = (*(axis for axis in range(rank) if axis not in axes), *axes)
    turned = edit.emit(ops.Transpose([op.input], order=order))
    last = tuple(range(rank - len(axes), rank))
    moved = replace(
        op, inputs=[turned], outputs=[], **({"axis": rank - 1} if isinstance(op, ops.Softmax) else {"axes": last})
    )
    if isinstance(op, ops.Reduce) and not op.keep_dims:
        return edit.replace(op, moved)
    result = edit.emit(moved, dtype=op.output.dtype, quant=op.output.quant)
    edit.replace(op, ops.Transpose([result], order=tuple(order.index(axis) for axis in range(rank))))
    return Applied()
