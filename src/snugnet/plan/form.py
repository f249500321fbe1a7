"""A model's graph in the form that the kernels take: folded, quantised throughout, and channels-last."""

from __future__ import annotations

from collections.abc import Sequence

from snugnet.errors import InputError, UnsupportedError
from snugnet.formats import running_form
from snugnet.ir import Graph, Model, Shape, is_quantized, ops, validate
from snugnet.ir.ops import Rounding
from snugnet.passes.affine import fold_batch_norm
from snugnet.passes.channels import channel_removal
from snugnet.passes.constants import CONSTANT_RULES, fold_constant
from snugnet.passes.engine import Editor, Outcome, rule
from snugnet.passes.layout import to_channels_last
from snugnet.passes.norms import NORM_RULES
from snugnet.passes.pads import PAD_RULES
from snugnet.passes.pads.idle_taps import drop_idle_taps
from snugnet.passes.pipeline import Pipeline, edits, rules
from snugnet.passes.pipelines import COLLAPSE_QDQ
from snugnet.passes.spelling.axes import reduce_adjacent_axes, work_on_last_axis
from snugnet.passes.streaming import drop_oldest_frames_last
from snugnet.passes.unrolling import inline_lone_step
from snugnet.plan.float_form import FLOAT_RULES
from snugnet.plan.hybrid import split_hybrid
from snugnet.plan.tables import Table, tabulate
from snugnet.reference import refusal
from snugnet.targets.ethos_u.streams import with_streams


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
    graph = running_form(with_streams(model)).graph.copy()
    graph.freeze_defaults()
    _set_input_shapes(graph, shapes)
    _TO_KERNELS.run(graph)
    for op in graph if arithmetic is not None else ():
        if rounding in op.roundings and is_quantized(op.output):
            op.rounding = rounding
    if tables:
        _TABULATED.run(graph)
    # No plan is written back, and a cached one should not need the readers' modules.
    graph.forget_sources()
    return graph


def to_body_form(body: Graph, shapes: Sequence[Shape | None]) -> None:
    """As `kernel_form`, in place, for a graph within an operator."""
    for value in (value for op in body for value in op.outputs):
        value.type = value.type.with_shape(None)
    _set_input_shapes(body, shapes)
    _TO_KERNELS.run(body)
    _TABULATED.run(body)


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


def _refuse_what_cannot_run(graph: Graph) -> None:
    for op in graph:
        if reason := refusal(op):
            raise UnsupportedError(f"{op.label} cannot run: {reason}")


def _make_channels_last(graph: Graph) -> None:
    inner = any(isinstance(op, ops.Transpose) and op.input.producer is not None for op in graph)
    if inner or any(isinstance(op, ops.Spatial) and not op.channels_last for op in graph):
        to_channels_last(graph)


@rule(ops.AlongAxis, ops.Reduce)
def _suit_axes_to_kernels(op: ops.AlongAxis | ops.Reduce, edit: Editor) -> Outcome:
    """The reference takes any axes."""
    if not is_quantized(op.input):
        return None
    return reduce_adjacent_axes.apply(op, edit) if isinstance(op, ops.Reduce) else work_on_last_axis.apply(op, edit)


@rule(ops.MatMul)
def _untranspose_left(op: ops.MatMul, edit: Editor) -> Outcome:
    """A product's kernel reads its left side by rows."""
    rank = op.input.type.rank or 0
    if not op.transpose_left or rank < 2:
        return None
    turned = edit.make.transpose(op.input, [*range(rank - 2), rank - 1, rank - 2])
    return edit.update(op, input=turned, transpose_left=False)


@rule(ops.Op)
def _fold_all_but_tables(op: ops.Op, edit: Editor) -> Outcome:
    """The reference cannot compute a table."""
    return None if isinstance(op, Table) else fold_constant.apply(op, edit)


_TO_KERNELS = Pipeline(
    "to kernels",
    (
        COLLAPSE_QDQ,
        rules("fold constants", [*CONSTANT_RULES, inline_lone_step, drop_oldest_frames_last]),
        edits(_refuse_what_cannot_run),
        edits(_make_channels_last),
        rules("fold pads", [*CONSTANT_RULES, *PAD_RULES, drop_idle_taps, _untranspose_left, _suit_axes_to_kernels]),
        rules("fold batch norms", [fold_batch_norm]),
        channel_removal(multiple=8, renames=False),
    ),
)
_FOLDING = [_fold_all_but_tables if each is fold_constant else each for each in CONSTANT_RULES]
_TABULATED = Pipeline(
    "tabulated",
    (edits(tabulate), rules("whole norms", NORM_RULES), rules("fuse floats", [*_FOLDING, split_hybrid, *FLOAT_RULES])),
)
