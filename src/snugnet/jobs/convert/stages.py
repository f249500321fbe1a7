"""The way from one format to another, in stages that can each be checked against the one before."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from snugnet import reference
from snugnet.consumers.onnx_runtime import TYPED_QUANTISERS_OPSET
from snugnet.errors import UnsupportedError
from snugnet.formats.read_back import read_back
from snugnet.ir import Format, Graph, Model, ops
from snugnet.ir.orders import Order
from snugnet.passes.constants import FILE_CONSTANT_RULES
from snugnet.passes.engine import Trace, apply_rules
from snugnet.passes.inlining import inline_definition
from snugnet.passes.layout import to_channels_first, to_channels_last
from snugnet.passes.legalise.portable import make_portable
from snugnet.passes.pipeline import Pipeline, Stage, edits, rules
from snugnet.passes.pipelines import COLLAPSED, FUSED, UNROLLED
from snugnet.passes.pixel_shuffles import recognise_pixel_shuffle
from snugnet.passes.spelling.onnx import TO_ONNX
from snugnet.passes.spelling.onnx_runtime import move_before_dequantising, pool_in_floor_mode
from snugnet.passes.spelling.padding import spell_padding
from snugnet.passes.spelling.tflite import FOR_CHIPS, SIGNALS_AS_IMAGES, TO_TFLITE
from snugnet.reference.refusals import branches


@dataclass(frozen=True)
class Stages:
    original: Graph
    fused: Graph
    """With QDQ collapsed and constants, pads and batch norms folded. Tensors keep their names."""
    turned: Graph
    """In the new format's layout. Its outputs are exactly those of `fused`, but for `orders`."""
    result: Model
    """As it reads back from its file. The tensors of `turned` keep their names and, nearly, their real values."""
    orders: dict[str, Order]
    """The transposition of each input and output whose layout has changed."""
    float_reasons: list[str]
    """Why operators of a quantised model stay in float."""


def refuse_opaque(operators: Iterable[ops.Op]) -> None:
    """An operator that snugnet does not model has a meaning only in its own format."""
    for op in operators:
        if branches(op):
            raise UnsupportedError(f"cannot convert {op.label}: its branch is chosen as the model runs")
        if isinstance(op, ops.Opaque):
            raise UnsupportedError(f"cannot convert {op.label}: {op.reason}")


def run_stages(
    original: Graph, format: Format, turn_interface: bool, opset: int | None = None, calibrated: bool = False
) -> Stages:
    fused = original.copy()
    float_reasons = COLLAPSED.run(fused).reasons()
    kept = UNROLLED.run(fused) if any(op.subgraphs for op in fused) else Trace()
    FUSED.run(fused)
    for op in fused:
        if isinstance(op, ops.Control):
            raise UnsupportedError(f"cannot convert {op.label}: {'; '.join(kept.reasons(op)) or 'it holds a graph'}")
        if reason := _obstacle(op, fused):
            raise UnsupportedError(f"cannot convert {op.label}: {reason}")

    turned, orders = fused.copy(), dict[str, Order]()
    if format == "tflite":
        turn = Stage("turn", lambda graph, _: orders.update(to_channels_last(graph, interface=turn_interface)))
        shuffles = rules("pixel shuffles", [recognise_pixel_shuffle])
        Pipeline("channels last", (shuffles, turn, *SIGNALS_AS_IMAGES.stages)).run(turned)
    else:
        Pipeline("channels first", (edits(to_channels_first),)).run(turned)

    spelled = Model(turned.copy(), format)
    spelled.graph.forget_sources()
    if calibrated and format == "tflite":
        FOR_CHIPS.run(spelled.graph)
    trace = spell_padding(spelled, trace=(TO_TFLITE if format == "tflite" else TO_ONNX).run(spelled.graph))
    if calibrated:
        make_portable(spelled, trace)
    if format == "onnx":
        use_opset(spelled, opset or _usual_opset(spelled.graph))
    try:
        return Stages(original, fused, turned, read_back(spelled), orders, float_reasons)
    except UnsupportedError as error:
        reasons = [reason for op in trace.declined if op.label in str(error) for reason in trace.reasons(op)]
        raise UnsupportedError("; ".join([str(error), *reasons])) from None


def use_opset(model: Model, opset: int) -> None:
    """Change the opset of an ONNX model in place. Simpler operators take the place of composite ones."""
    from snugnet.formats.onnx.opsets import opset_of, set_opset

    if opset_of(model) != opset:
        if any(isinstance(op, ops.Composite) for op in model.graph):
            apply_rules(model.graph, [*FILE_CONSTANT_RULES, inline_definition])
        for graph in model.graphs() if model.source else ():
            apply_rules(graph, [*FILE_CONSTANT_RULES, move_before_dequantising, pool_in_floor_mode])
        set_opset(model, opset)


def _usual_opset(graph: Graph) -> int:
    """The newest in which ONNX Runtime opens every int8 graph, unless 16-bit tensors need the next."""
    has_wide_tensors = any(value.quant is not None and value.dtype.itemsize == 2 for value in graph.values())
    return TYPED_QUANTISERS_OPSET if has_wide_tensors else TYPED_QUANTISERS_OPSET - 1


def _obstacle(op: ops.Op, graph: Graph) -> str | None:
    if not isinstance(op, ops.Deferred):
        return reference.refusal(op)
    is_open = not all(value.type.is_static for value in graph.inputs)
    return "its attributes are known only at run time" + "; fix the input's sizes with --input-shape" * is_open
