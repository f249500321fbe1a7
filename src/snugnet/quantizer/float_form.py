"""Bringing a float graph into the form that quantises best."""

from __future__ import annotations

import numpy as np

from snugnet import reference
from snugnet.errors import InputError, ModelError, UnsupportedError
from snugnet.ir import Format, Graph, Value, is_quantized
from snugnet.ir.ops import Activation, Binary, MatMul, Transpose, Unary, View
from snugnet.passes.activations import recognise_tanh_gelu
from snugnet.passes.constants import CONSTANT_RULES
from snugnet.passes.engine import Editor, Outcome, rule
from snugnet.passes.fusion import FUSION_RULES
from snugnet.passes.norms import NORM_RULES, recognise_unit_length
from snugnet.passes.operands import Weighted
from snugnet.passes.pads import Dialect, pad_rules
from snugnet.passes.pipeline import Pipeline, edits, rules
from snugnet.passes.redundancy import merge_twins
from snugnet.passes.shuffles import SHUFFLE_RULES
from snugnet.passes.spelling.functions import spell_power
from snugnet.quantizer.masks import drop_guard_against_nan, flags_by_comparing, tame_masks
from snugnet.reference.quantization import dequantize


def to_float_form(graph: Graph, dialect: Format) -> bool:
    """Fold constants, pads, batch norms and activations in place, so that no tensor between them is rounded.

    Gives whether a mask was bounded, which may change the outputs.
    """
    if any(is_quantized(value) for op in graph for value in op.outputs):
        raise InputError("the model is already quantised; to change its format, use convert without calibration")
    folding = [*CONSTANT_RULES, *pad_rules(Dialect.of(dialect)), *FUSION_RULES, *SHUFFLE_RULES, merge_twins]
    # Products come last, since the spellings of hard swish have a division.
    stages = (
        edits(_dequantise_weights),
        rules("whole functions", [*CONSTANT_RULES, *NORM_RULES, recognise_unit_length, recognise_tanh_gelu]),
        rules("masks", [*CONSTANT_RULES, tame_masks, drop_guard_against_nan, flags_by_comparing]),
        rules("fold", folding),
        rules("as products", [as_product, spell_power, scale_before_copying, scale_a_factor, *FUSION_RULES]),
    )
    trace = Pipeline("float form", (*stages, edits(_refuse_what_cannot_be_calibrated))).run(graph)
    return any(event.rule in (tame_masks.name, drop_guard_against_nan.name) for event in trace.applied)


def _dequantise_weights(graph: Graph) -> None:
    for op in graph:
        if isinstance(op, Weighted) and op.input.dtype.kind == "f" and op.weights.quant and op.weights.data is not None:
            real = dequantize(op.weights, op.weights.data)
            graph.set_inputs(op, [op.input, graph.constant(f"{op.weights.name}_real", real), *op.inputs[2:]])


def _refuse_what_cannot_be_calibrated(graph: Graph) -> None:
    for op in graph:
        if reason := reference.refusal(op):
            raise UnsupportedError(f"cannot calibrate a model with {op.label}: {reason}")
        for value in op.inputs if isinstance(op, Weighted) else ():
            if value.data is not None and not np.isfinite(value.data).all():
                raise ModelError(f"tensor {value.name!r} of {op.label} holds numbers that are not finite")


@rule(Unary, Binary)
def as_product(op: Unary | Binary, edit: Editor) -> Outcome:
    """A product has an int8 kernel everywhere, which a square, a negation and a division lack."""
    x, divisor = op.input, op.inputs[-1].data
    if op.output.dtype != np.float32:
        return None
    if op.kind == "square" or (op.kind == "pow" and divisor is not None and divisor.ndim == 0 and divisor == 2):
        factor = x
    elif op.kind == "neg":
        factor = edit.constant(f"{op.output.name}_factor", np.float32(-1))
    elif op.kind == "div" and divisor is not None and np.all(np.abs(divisor) >= np.finfo(np.float32).tiny):
        factor = edit.constant(f"{op.inputs[1].name}_inverse", 1 / divisor)
    else:
        return None
    product = Binary([x, factor], function="mul", rounding=op.rounding)
    product.activation = op.attributes().get("activation", product.activation)
    return edit.replace(op, product)


def _scaled_tensor(op: Binary) -> tuple[Value, Value] | None:
    """The tensor and the number, if `op` is their plain product."""
    if op.function != "mul" or op.activation is not Activation.NONE or op.output.dtype != np.float32:
        return None
    pairs = (op.inputs, op.inputs[::-1])
    return next(((x, n) for x, n in pairs if n.data is not None and not n.data.ndim and x.data is None), None)


def _reaches_a_layer(value: Value, edit: Editor) -> bool:
    while isinstance(value.producer, View | Transpose) and edit.only_reader(value):
        value = value.producer.input
    layer = value.producer
    return isinstance(layer, Weighted) and layer.activation is Activation.NONE and bool(edit.only_reader(value))


@rule(Binary)
def scale_before_copying(op: Binary, edit: Editor) -> Outcome:
    """Attention scales its queries once they are split into heads. The layer before can do it for nothing."""
    found = _scaled_tensor(op)
    copy = found and found[0].producer
    if found is None or not isinstance(copy, View | Transpose) or not _reaches_a_layer(found[0], edit):
        return None
    return edit.replace(op, copy.clone([edit.make.binary("mul", copy.input, found[1])], source=None))


@rule(Binary)
def scale_a_factor(op: Binary, edit: Editor) -> Outcome:
    """Likewise where it scales the scores."""
    found = _scaled_tensor(op)
    product = found and found[0].producer
    if found is None or not isinstance(product, MatMul) or edit.only_reader(found[0]) is not op:
        return None
    if not _reaches_a_layer(product.input, edit) or product.input is product.inputs[1]:
        return None
    scaled = edit.make.binary("mul", product.input, found[1])
    return edit.replace(op, product.clone([scaled, product.inputs[1]], source=None))
