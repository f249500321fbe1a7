"""Spelling a channels-last graph by the operators of TFLite, and by preference by those of TFLite Micro."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from snugnet.consumers.micro import int16_curve_wraps
from snugnet.errors import UnsupportedError
from snugnet.formats.tflite import refusal
from snugnet.ir import Graph, Op, is_quantized
from snugnet.ir.ops import (
    AlongAxis,
    ArgReduce,
    Binary,
    DepthToSpace,
    Gather,
    Int8Form,
    Pad,
    Resize,
    Rounding,
    Slice,
    SpaceToDepth,
    Unary,
)
from snugnet.passes.clamps import clamp_bounds, fuse_activation, split_activation
from snugnet.passes.constants import drop_identity
from snugnet.passes.engine import Declined, Editor, Outcome, Rule, rule
from snugnet.passes.layout.rules import merge_views
from snugnet.passes.norms import spell_norm
from snugnet.passes.pipeline import Pipeline, edits, rules
from snugnet.passes.qdq import fold_quantised_constant
from snugnet.passes.redundancy import merge_twins
from snugnet.passes.spelling import functions, movement, pools, windows
from snugnet.passes.spelling.axes import work_on_last_axis
from snugnet.passes.spelling.indexing import INDEXING_RULES
from snugnet.passes.spelling.resizes import resize_by_products
from snugnet.passes.spelling.signed import centre_weights, shift_to_int8
from snugnet.passes.spelling.wide import WIDE_RULES

_RESIZES = [
    {"coordinates": coordinates, "nearest": "tflite", "rounding": Rounding.INTEGER}
    for coordinates in ("asymmetric", "half_pixel", "align_corners")
]


def use_float32(graph: Graph) -> None:
    """TFLite computes in no other float type. Inputs and outputs change too."""
    for value in graph.values():
        if value.dtype.kind == "f" and value.dtype != np.float32:
            value.type = replace(value.type, dtype=np.dtype(np.float32))
            value.data = None if value.data is None else value.data.astype(np.float32)


def _round_as_tflite(graph: Graph) -> None:
    _refuse_lopsided_int16(graph)
    for op in graph:
        if isinstance(op, Slice) and 0 in (op.output.shape or ()):
            raise UnsupportedError(f"cannot convert {op.label}: it is empty, and TFLite's runtimes get that wrong")
        op.rounding = Rounding.INTEGER


def _refuse_lopsided_int16(graph: Graph) -> None:
    """LiteRT does not open such a file, and TFLite Micro computes some operators as if the zero point were 0."""
    for value in graph.values():
        if is_quantized(value) and value.dtype.itemsize == 2 and (value.dtype != np.int16 or any(value.q.zero_points)):
            raise UnsupportedError(
                f"cannot convert tensor {value.name!r}, {value.type}: TFLite's 16-bit tensors are signed and have the "
                "zero point 0; quantise the activations symmetrically, or convert the float model with --calibration"
            )


@rule(ArgReduce, DepthToSpace, SpaceToDepth, Gather, Pad)
def int16_in_float(op: Op, edit: Editor) -> Outcome:
    """LiteRT or TFLite Micro has no 16-bit kernel for these."""
    if op.input.dtype != np.int16 or not is_quantized(op.input) or (isinstance(op, Pad) and op.mode == "constant"):
        return None
    return functions.compute_in_float(op, edit)


@rule(Resize)
def wide_resize(op: Resize, edit: Editor) -> Outcome:
    return resize_by_products.apply(op, edit) if op.input.dtype == np.int16 else None


@rule(Unary)
def wide_curve_in_float(op: Unary, edit: Editor) -> Outcome:
    return functions.compute_in_float(op, edit) if int16_curve_wraps(op) else None


@rule(Unary, Binary)
def spell_function(op: Unary | Binary, edit: Editor) -> Outcome:
    keeps_scale = (op.input.dtype, op.input.quant) == (op.output.dtype, op.output.quant)
    if isinstance(op, Unary) and (bounds := clamp_bounds(op)):
        if not keeps_scale and bounds != (0, np.inf):
            return edit.update(op, input=edit.builder(op).quantize(op.input, op.output))
        return (
            None if bounds in ((0, np.inf), (0, 6)) and refusal(op) is None else functions.clamp_by_extremes(op, edit)
        )
    if not any(map(is_quantized, op.inputs)):
        if refusal(op) is None:
            return None
        return functions.spell_out(op, edit) if isinstance(op, Unary) else split_activation(op, edit)
    if isinstance(op, Unary) and op.output.dtype == np.int8:
        if op.function == "silu":
            return functions.quantised_silu(op, edit)
        if op.function == "hard_sigmoid" and op.alpha > 0:
            return functions.quantised_hard_sigmoid(op, edit)
    if op.int8_form is Int8Form.PORTABLE and not _exceeds_kernel(op):
        return None
    if op.kind == "rsqrt" and op.input.dtype == op.output.dtype == np.int16:
        return None
    return functions.compute_in_float(op, edit)


def _exceeds_kernel(op: Unary | Binary) -> bool:
    if isinstance(op, Binary):
        return False
    if op.function == "hard_swish":
        return op.input.q.scale / 128 >= op.output.q.scale
    return op.function in ("silu", "hard_sigmoid") or (op.function == "elu" and op.alpha != 1)


@rule(AlongAxis, Unary)
def fix_output_scale(op: AlongAxis | Unary, edit: Editor) -> Outcome:
    """Compute in the scale that TFLite's kernel takes for granted, and requantise."""
    if op.int8_form is Int8Form.NONE and is_quantized(op.input):
        return functions.compute_in_float(op, edit)
    fixed = op.int8_output
    if fixed is None or op.output.dtype != np.int8 or op.output.quant in (None, fixed):
        return None
    make = edit.builder(op)
    return make.finish(make.quantize(make.emit(op.clone(op.inputs), quant=fixed), op.output))


@rule(Op)
def share_scale(op: Op, edit: Editor) -> Outcome:
    """Requantise around an operator that, in TFLite, only copies or compares stored values."""
    if not op.outputs or not is_quantized(op.output) or op.rounding is not Rounding.FLOAT:
        return None
    result, make = op.output, edit.builder(op)
    if op.joins_inputs:
        odd = dict.fromkeys(value for value in op.inputs if is_quantized(value) and value.quant != result.quant)
        shared = {value: make.quantize(value, result) for value in odd}
        return edit.update(op, inputs=[shared.get(value, value) for value in op.inputs]) if odd else None
    if not op.shares_quantization or op.moves_data or not is_quantized(op.input) or op.input.quant == result.quant:
        return None
    return split_activation(op, edit) or make.finish(make.quantize(make.emit(op.clone(op.inputs)), result))


@rule(ArgReduce)
def plain_arg_reduce(op: ArgReduce, edit: Editor) -> Outcome:
    if not op.keep_dims:
        return None
    if not op.output.type.is_static:
        return Declined("keeping its axis needs fixed sizes")
    make = edit.builder(op)
    return make.finish(make.reshape(make.emit(op.clone(op.inputs, keep_dims=False), op.output), op.output.sizes))


@rule(Gather)
def narrow_indices(op: Gather, edit: Editor) -> Outcome:
    """TFLite Micro takes only int32."""
    indices = op.inputs[1]
    if indices.data is None or indices.dtype != np.int64 or np.abs(indices.data).max(initial=0) >= 2**31:
        return None
    return edit.update(op, inputs=[op.input, edit.constant(indices.name, indices.data.astype(np.int32))])


@rule(Pad, Resize)
def spell_movement(op: Pad | Resize, edit: Editor) -> Outcome:
    return movement.spell_movement(op, refusal, _RESIZES, edit)


_RULES: list[Rule[Any]] = [
    centre_weights,
    drop_identity,
    merge_views,
    merge_twins,
    movement.drop_empty_parts,
    fuse_activation,
    *WIDE_RULES,
    wide_resize,
    int16_in_float,
    wide_curve_in_float,
    spell_norm,
    functions.spell_power,
    spell_function,
    work_on_last_axis,
    fix_output_scale,
    windows.densify_transposed_conv,
    windows.crop_transposed_conv,
    pools.average_volume,
    pools.rescaling_average,
    share_scale,
    pools.uneven_average,
    pools.maximum_of_taps,
    movement.blocks_first,
    spell_movement,
    plain_arg_reduce,
    narrow_indices,
    *INDEXING_RULES,
    fold_quantised_constant,
]

SIGNALS_AS_IMAGES = Pipeline(
    "signals as images",
    (rules("add a row", [windows.signal_as_image, windows.stay_an_image]), rules("merge views", [merge_views])),
)
"""Makes 1-D convolutions, pools and resizes 2-D, which changes no value."""
FOR_CHIPS = Pipeline("for chips", (rules("resize by products", [resize_by_products]),))
"""For a channels-last graph that snugnet has quantised itself, and so may give any form."""
TO_TFLITE = Pipeline("to TFLite", (edits(shift_to_int8), rules("spell", _RULES), edits(_round_as_tflite)))
"""For a graph with fixed shapes, all but its padding. What TFLite cannot say is left, with a reason."""
