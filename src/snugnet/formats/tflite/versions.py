"""The version that an operator needs. Runtimes use it to refuse what they do not yet implement."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from snugnet.formats.tflite.entry import Entry
from snugnet.ir import Op, ops

# Operators, and their version for each type of input that came later than the operator.
_BY_TYPE: list[tuple[str, dict[str, int]]] = [
    (
        "ABS ADD AVERAGE_POOL_2D BATCH_MATMUL CONCATENATION LOGISTIC MAX_POOL_2D MEAN MIRROR_PAD PACK PAD PADV2 "
        "REDUCE_MAX REDUCE_MIN RELU6 RSQRT SOFTMAX TANH TRANSPOSE_CONV",
        {"int8": 2, "int16": 3},
    ),
    (
        "BATCH_TO_SPACE_ND GATHER MAXIMUM MINIMUM MUL RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SLICE SPACE_TO_BATCH_ND "
        "SPLIT",
        {"int8": 2, "int16": 4},
    ),
    (
        "ARG_MAX ARG_MIN DEPTH_TO_SPACE EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL LOG LOG_SOFTMAX NOT_EQUAL "
        "SPACE_TO_DEPTH SPLIT_V SQUARED_DIFFERENCE STRIDED_SLICE",
        {"int8": 2},
    ),
    ("EXP REDUCE_PROD SUM", {"int8": 2, "int16": 2}),
    ("BROADCAST_TO FILL", {"int8": 3, "int16": 3}),
    ("CONV_2D", {"int8": 3, "int16": 4}),
    ("DEPTHWISE_CONV_2D", {"int8": 3, "int16": 5}),
    ("DEQUANTIZE", {"int8": 2, "int16": 3, "float16": 3}),
    ("FLOOR_DIV", {"float32": 2}),
    ("FULLY_CONNECTED", {"int8": 4, "int16": 7}),
    ("GATHER_ND", {"int16": 3}),
    ("GELU", {"int8": 2, "uint8": 2}),
    ("LEAKY_RELU", {"int16": 2}),
    ("RELU", {"int8": 2, "uint8": 2, "int16": 3}),
    ("SUB", {"int8": 2, "int16": 5, "int64": 4}),
    ("TILE", {"int8": 3}),
    ("TRANSPOSE", {"int8": 2, "bool": 3, "int16": 5}),
    ("UNPACK", {"int8": 2, "uint8": 2, "bool": 3, "int16": 4}),
]
_TYPE_VERSIONS = {name: versions for names, versions in _BY_TYPE for name in names.split()}
_BEYOND_FOUR_AXES = {"DIV": 2, "PAD": 4, "PADV2": 4, "STRIDED_SLICE": 4, "SUB": 3, "TRANSPOSE": 4}
_FOUR_BIT = {"CONV_2D": 7, "DEPTHWISE_CONV_2D": 7, "FULLY_CONNECTED": 10}
_HYBRID = {"CONV_2D": (2, 5), "DEPTHWISE_CONV_2D": (4, 6), "FULLY_CONNECTED": (3, 12)}
"""Float activations with quantised weights: with one scale, and with one for each channel."""


def version_for(op: Op, entry: Entry) -> int:
    dtype = (op.inputs or op.outputs)[0].dtype
    return max([entry.version, _TYPE_VERSIONS.get(entry.name, {}).get(dtype.name, 1), *_feature_versions(op, entry)])


def _feature_versions(op: Op, entry: Entry) -> Iterator[int]:
    name, options = entry.name, entry.options
    if any((value.type.rank or 0) > 4 for value in op.inputs):
        yield _BEYOND_FOUR_AXES.get(name, 1)
    if name in _HYBRID and op.input.quant is None and (quant := op.inputs[1].quant):
        yield _HYBRID[name][not quant.per_tensor]
    if options.get("asymmetric_quantize_inputs"):
        yield 9 if name == "FULLY_CONNECTED" else 4
    if name in _FOUR_BIT and (quant := op.inputs[1].quant) and quant.bits == 4:
        yield _FOUR_BIT[name]
    match op:
        case ops.Conv() if name == "CONV_2D" and op.groups > 1:
            yield 6
        case ops.Conv() if name == "DEPTHWISE_CONV_2D" and max(op.dilations) > 1:
            yield 2
        case ops.ConvTranspose():
            yield 3 if op.activation is ops.Activation.NONE else 4
        case ops.FullyConnected():
            yield 6 if op.bias is None else 5 if op.keep_dims else 1
        case ops.Resize() if options["half_pixel_centers"] or (options["align_corners"] and op.mode == "nearest"):
            yield 3
        case ops.SpaceToBatch() | ops.BatchToSpace() if op.input.type.rank != 4:
            yield 3
        case ops.Gather() if op.batch_dims:
            yield 5
        case ops.Slice() if op.unsqueeze:
            yield 6
        case ops.Expand():
            yield 2
        case ops.Quantize() if op.output.quant is not None:
            yield 3 if not op.output.quant.per_tensor else 2 if op.output.dtype == np.int16 else 1
        case ops.Dequantize() if op.input.quant is not None and not op.input.quant.per_tensor:
            yield 5
