"""L2 normalisation."""

from __future__ import annotations

import numpy as np

from snugnet.formats.tflite.decoders import decodes
from snugnet.formats.tflite.encoders import encodes, require_int8_output
from snugnet.formats.tflite.entry import Entry, require
from snugnet.formats.tflite.node import Node
from snugnet.ir import Op, ops


@decodes("L2_NORMALIZATION", options="L2NormOptions")
def _decode_l2_norm(node: Node) -> Op:
    require(node.activation is ops.Activation.NONE, "no runtime takes its fused activation")
    return ops.L2Norm(list(node.inputs), axis=node.axis(-1))


@encodes(ops.L2Norm)
def _encode_l2_norm(op: ops.L2Norm) -> Entry:
    require(op.axis + 1 == op.input.type.rank, "TFLite's L2 normalisation works on the last axis")
    require(op.input.dtype.itemsize != 2, "TFLite has no 16-bit L2 normalisation")
    require_int8_output(op)
    return Entry("L2_NORMALIZATION", op.inputs, version=2 if op.input.dtype == np.int8 else 1)
