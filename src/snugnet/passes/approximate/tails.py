"""Float operators behind a Dequantize, as int8 ones before it.

No data is needed: each new range holds all that the operator can give for its inputs' ranges, so nothing is clipped.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import product

import numpy as np

from snugnet.consumers.micro import missing_kernel
from snugnet.ir import Array, Op, Quant, Value, ops
from snugnet.ir.ops.base import Int8Form
from snugnet.passes.channels.layers import is_plain
from snugnet.passes.clamps import stored_number
from snugnet.passes.engine import Declined, Editor, Outcome, rule
from snugnet.passes.operands import dequantised
from snugnet.reference import evaluate_op, refusal
from snugnet.reference.quantization import dequantize, quantize

_KINDS = (
    ops.Unary, ops.Binary, ops.Softmax, ops.Reduce, ops.ArgReduce, ops.Pool, ops.Resize, ops.Concat, ops.View,
    ops.Transpose, ops.Slice, ops.Pad,
)  # fmt: skip
_MOST_COARSENING = 4
"""Parts whose steps differ by more do not share a scale, or the finer would be lost."""
_GREATEST_EXPONENTIAL = 16


@rule(*_KINDS)
def quantise_tail(op: Op, edit: Editor) -> Outcome:
    stored = [value if value.data is not None else dequantised(value) for value in op.inputs]
    sources = [value for value in stored if value is not None and (value.data is not None or _is_narrow(value))]
    if len(sources) < len(stored) or all(value.data is not None for value in sources):
        return None
    if any(value.dtype != np.float32 for value in op.inputs):
        return None
    if op.int8_form is not Int8Form.PORTABLE and not isinstance(op, ops.ArgReduce):
        return Declined(f"TFLite has no int8 kernel for {op.label}")
    reals = [_reals(value) for value in sources]
    if not all(each.size and np.isfinite(each).all() for each in reals):
        return Declined(f"{op.label} has a constant that 8 bits cannot hold")
    quants = [_signed(v.q, v) if v.data is None else _covering(each) for v, each in zip(sources, reals, strict=True)]
    if isinstance(op, ops.Pad) and not reals[0].min() <= op.fill <= reals[0].max():
        return Declined(f"{op.label} fills with a number beyond its input's range")
    if op.shares_quantization and len({*quants}) > 1:
        shared = _covering(np.concatenate([each.reshape(-1) for each in reals]))
        if shared.scale > _MOST_COARSENING * min(
            q.scale for q, v in zip(quants, sources, strict=True) if v.data is None
        ):
            return Declined(f"the inputs of {op.label} differ too much in size to share a scale")
        quants = [shared] * len(quants)
    is_index = isinstance(op, ops.ArgReduce)
    quant = None if is_index else quants[0] if op.shares_quantization else _output_quant(op, reals, quants[0], edit)
    if quant is None and not is_index:
        return Declined(f"the range of {op.label} is too wide for 8 bits")

    inputs = [_as_int8(value, each) for value, each in zip(sources, quants, strict=True)]
    changes = {"fill": stored_number(op.fill, inputs[0], op.rounding)} if isinstance(op, ops.Pad) else {}
    result = op.output.detached() if is_index else _as_int8(op.output, quant)
    trial = op.clone(inputs, outputs=[result], **changes)
    if reason := refusal(trial) or missing_kernel(trial):
        return Declined(f"{op.label} cannot run in int8: {reason}")
    new = op.clone([_made(value, like, edit) for value, like in zip(sources, inputs, strict=True)], **changes)
    if is_index:
        return edit.replace(op, new)
    return edit.replace(op, ops.Dequantize([edit.make.emit(new, result)]), keep_name=False)


@rule(ops.Quantize)
def requantise_directly(op: ops.Quantize, edit: Editor) -> Outcome:
    source = dequantised(op.input)
    if source is None or not (_is_narrow(source) and _is_narrow(op.output)):
        return None
    if (source.dtype, source.quant) == (op.output.dtype, op.output.quant):
        return edit.forward(op.output, source)
    return edit.update(op, input=source)


def _is_narrow(value: Value) -> bool:
    return is_plain(value) and value.dtype.itemsize == 1 and value.data is None


def _reals(value: Value) -> Array:
    """All that it can hold."""
    return dequantize(value, np.arange(256).astype(value.dtype)) if value.data is None else value.data


def _signed(quant: Quant, like: Value) -> Quant:
    return Quant.of(quant.scale, quant.zero_point - 128 * (like.dtype == np.uint8))


def _covering(reals: Array) -> Quant:
    low, high = min(float(reals.min()), 0), max(float(reals.max()), 0)
    scale = (high - low) / 255 or 1
    return Quant.of(scale, round(-low / scale) - 128)


def _output_quant(op: Op, reals: list[Array], given: Quant, edit: Editor) -> Quant | None:
    if op.int8_output is not None:
        return op.int8_output
    reader = edit.only_reader(op.output)
    if isinstance(reader, ops.Quantize) and _is_narrow(reader.output):
        return _signed(reader.output.q, reader.output)
    if not isinstance(op, ops.Elementwise):
        return given if op.kind == "mean" else None
    # These functions of two arguments are greatest and least at the corners, or where an argument is zero.
    grids = reals if len(reals) == 1 else np.array([*product(*([r.min(), r.max(), 0] for r in reals))], np.float32).T
    results = evaluate_op(op, list(grids))[0]
    is_too_wide = not np.isfinite(results).all() or (op.kind == "exp" and results.max() > _GREATEST_EXPONENTIAL)
    return None if is_too_wide else _covering(results)


def _as_int8(value: Value, quant: Quant | None) -> Value:
    """In no graph."""
    result = Value(value.name, replace(value.type, dtype=np.dtype(np.int8), quant=quant))
    result.data = None if value.data is None else quantize(result, value.data, ops.Rounding.INTEGER)
    return result


def _made(source: Value, like: Value, edit: Editor) -> Value:
    if like.data is not None:
        return edit.constant(source.name, like.data, like.quant)
    return source if (source.dtype, source.quant) == (like.dtype, like.quant) else edit.make.quantize(source, like)
