"""What TFLite Micro lacks or gets wrong."""

from __future__ import annotations

import math

import numpy as np

from snugnet.consumers import micro_kernels as kernels
from snugnet.consumers.flaws import Consumer, flaw
from snugnet.formats import type_name
from snugnet.ir import Op, Value, ops

SOFTMAX_SUM = 512
"""The sum of a row's exponentials at which the 8-bit softmax aborts. The largest of them is 1."""
_WIDE_SOFTMAX_SUM = 4096
"""With a 16-bit output, the sum at which its accumulator overflows."""
_WRAPPING_SCALE = 2**16 / (3 * 4096)
"""From this input scale on, an int16 value times the multiplier of sigmoid and tanh does not fit 32 bits."""


def _scale(value: Value) -> float | None:
    return value.quant.scale if value.quant is not None and value.quant.per_tensor else None


@flaw(Op)
def missing_kernel(op: Op) -> str | None:
    name = type_name(op, "tflite")
    if name == op.kind and not isinstance(op, ops.Opaque | ops.Deferred):
        # No file can hold it, which is for the writer to say.
        return None
    if name not in kernels.INPUT_TYPES:
        return f"TFLite Micro has no {name}"
    form = _missing_form(op, name) if op.inputs and op.outputs else None
    return form and f"TFLite Micro has no {name} {form}"


def _missing_form(op: Op, name: str) -> str | None:
    data = _data(op, name)
    given, made = str(data.dtype), str(op.output.dtype)
    if given not in (kernels.INPUT_TYPES[name] or [given]):
        return f"for {given}"
    results = kernels.REQUANTISATIONS.get(given, ()) if name == "QUANTIZE" else kernels.OUTPUT_TYPES.get(name, [made])
    if made not in results:
        return f"from {given} to {made}"
    most = 4 if name == "PRELU" and given == "float32" else kernels.MOST_AXES.get(name, math.inf)
    if max(data.type.rank or 0, op.output.type.rank or 0) > most:
        return f"of more than {most} axes"
    if name == "CONCATENATION" and len(op.inputs) > kernels.MOST_JOINED:
        return f"of more than {kernels.MOST_JOINED} inputs"
    if name in ("GATHER", "GATHER_ND") and op.inputs[1].dtype != np.int32:
        return f"with {op.inputs[1].dtype} indices"
    if name == "PRELU" and given == "int16" and op.inputs[1].dtype != np.int8:
        return f"with {op.inputs[1].dtype} slopes"
    if isinstance(op, ops.Convolution | ops.FullyConnected) and (given == "float32") != (op.weights.dtype.kind == "f"):
        return f"for {given} with {op.weights.dtype} weights"
    return None


def _data(op: Op, name: str) -> Value:
    """An operator that is not bound yet has its operands in the file's order."""
    unbound = isinstance(op, ops.Opaque | ops.Deferred)
    position = {"SELECT_V2": 1, "SPLIT": 1 * unbound, "TRANSPOSE_CONV": 2 * unbound}.get(name, 0)
    return op.inputs[min(position, len(op.inputs) - 1)]


@flaw(ops.Pool, ops.Concat)
def unequal_scales(op: Op) -> str | None:
    if op.output.dtype not in (np.int8, np.int16) or all(value.quant == op.output.quant for value in op.inputs):
        return None
    return "TFLite Micro needs its inputs and its output to have one scale and zero point"


@flaw(ops.Softmax)
def softmax_aborts(op: ops.Softmax) -> str | None:
    scale, length = _scale(op.input), op.input.shape[op.axis] if op.input.shape else None
    if op.input.dtype != np.int8 or scale is None:
        return None
    if scale * op.beta * 2**26 <= 1:
        return "TFLite Micro aborts on a softmax with so small an input scale"
    limit = SOFTMAX_SUM if op.output.dtype == np.int8 and not op.log else _WIDE_SOFTMAX_SUM
    if not isinstance(length, int) or length < limit:
        return None
    outcome = "aborts" if limit == SOFTMAX_SUM else "overflows"
    return f"TFLite Micro {outcome} on a row of its {length:,} scores if none has a probability above 1/{limit}"


@flaw(ops.Binary)
def sum_aborts(op: ops.Binary) -> str | None:
    *given, made = map(_scale, (*op.inputs, op.output))
    headroom = {"int8": 20, "int16": 15}.get(str(op.output.dtype))
    if op.function not in ("add", "sub") or headroom is None or made is None:
        return None
    too_fine = 2 * max(scale or 0 for scale in given) >= 2**headroom * made
    return "TFLite Micro aborts on a sum whose output's scale is so far below its inputs'" if too_fine else None


@flaw(ops.Unary)
def int16_curve_wraps(op: ops.Unary) -> str | None:
    is_curve = op.function in ("sigmoid", "tanh") and op.input.dtype == np.int16
    if not is_curve or (_scale(op.input) or 0) < _WRAPPING_SCALE:
        return None
    return f"TFLite Micro wraps round, and gives the opposite end, at an int16 input scale above {_WRAPPING_SCALE:.2f}"


@flaw(ops.Unary)
def ignored_output_scale(op: ops.Unary) -> str | None:
    given, made = op.input.quant, op.output.quant
    if op.output.dtype not in (np.int8, np.int16) or made is None or not made.per_tensor:
        return None
    is_odd = op.function == "relu6" and given != made
    if op.function == "tanh" and op.output.dtype == np.int8:
        is_odd = made.zero_point != 0 or not math.isclose(made.scale, 1 / 128, rel_tol=1e-3)
    return "TFLite Micro ignores its output's scale and zero point, which LiteRT and Vela heed" if is_odd else None


@flaw(ops.Convolution)
def misread_operands(op: ops.Convolution) -> str | None:
    weights = op.weights
    if op.input.quant and weights.dtype == np.int8 and weights.quant and any(weights.quant.zero_points):
        return "TFLite Micro ignores the zero point of its int8 weights"
    needs_int64 = op.input.dtype == np.int16 and (isinstance(op, ops.ConvTranspose) or op.is_depthwise)
    if needs_int64 and op.bias is not None and op.bias.dtype == np.int32:
        return "TFLite Micro reads its int32 bias as int64, and gives wrong results"
    return None


@flaw(ops.SpaceToBatch)
def pads_with_zero(op: ops.SpaceToBatch) -> str | None:
    if _scale(op.input) is None or not op.input.real_zero or not any(map(any, op.padding)):
        return None
    return "TFLite Micro fills its padding with 0, not the zero point, and so computes a wrong border"


MICRO = Consumer(
    "TFLite Micro",
    "tflite",
    (
        missing_kernel,
        unequal_scales,
        softmax_aborts,
        sum_aborts,
        int16_curve_wraps,
        ignored_output_scale,
        misread_operands,
        pads_with_zero,
    ),
)
