"""The padding of a graph, as its format can say it."""

from __future__ import annotations

from snugnet.ir import Format, Model
from snugnet.ir.ops import Conv, MaxPool, Pool, Same
from snugnet.passes.engine import Declined, Editor, Outcome, Rule, Trace, apply_rules, rule
from snugnet.passes.pads.border import Obstacle, has_cells
from snugnet.passes.pads.dialect import Dialect, Preference
from snugnet.passes.pads.geometry import own_pads, sweeps
from snugnet.passes.pads.unfold import unfold_window
from snugnet.passes.pads.weights import stored_weights

_WINDOWS: tuple[type[Conv | Pool], ...] = (Conv, Pool)


def spell_padding(model: Model, *, prefer: Preference = "speed", trace: Trace | None = None) -> Trace:
    """Make the padding of every convolution and pool one that `model.format` has, or else an explicit Pad.

    What has no exact form stays as it is, with a reason in the trace, for the writer to refuse.
    """
    trace = Trace() if trace is None else trace
    for graph in model.graphs():
        apply_rules(graph, [padding_rule(model.format, prefer)], trace)
    return trace


def padding_rule(format: Format, prefer: Preference = "speed") -> Rule[Conv | Pool]:
    dialect = Dialect.of(format, prefer)

    @rule(*_WINDOWS)
    def fit_padding(op: Conv | Pool, edit: Editor) -> Outcome:
        if _fits(op, format):
            return None
        try:
            return _respell(op, dialect, edit)
        except Obstacle:
            pass
        try:
            return unfold_window(op, edit)
        except Obstacle as obstacle:
            return Declined(str(obstacle))

    return fit_padding


def _fits(op: Conv | Pool, format: Format) -> bool:
    counted = isinstance(op, Pool) and op.count_pads
    if format == "tflite":
        plain = not has_cells(op.padding) if isinstance(op.padding, tuple) else op.padding is Same.UPPER
        return plain and not counted and not (isinstance(op, Pool) and op.ceil_mode)
    if format != "onnx" or isinstance(op, Conv):
        return True
    narrow = isinstance(op.padding, Same) or all(max(p) < n for p, n in zip(op.padding, op.window, strict=True))
    return narrow and not (counted and isinstance(op, MaxPool))


def _respell(op: Conv | Pool, dialect: Dialect, edit: Editor) -> Outcome:
    course = sweeps(op, op.input.type.open_shape, own_pads(op))
    if isinstance(op, Conv):
        spelling = dialect.spell(op, course)
        inputs = list(op.inputs)
        if has_cells(spelling.growth):
            inputs[1] = stored_weights(op).resized(op, spelling.growth).emit(edit, before=op)
        return edit.update(op, inputs=inputs, padding=spelling.padding)
    counted = op.count_pads and not all(sweep.is_valid for sweep in course)
    return edit.update(op, padding=dialect.spell(op, course, counted).padding, count_pads=counted, ceil_mode=False)
