"""MediaPipe's custom transposed convolution, which is older than the bias of TFLite's own."""

from __future__ import annotations

import struct

from snugnet.formats.tflite.decoders import decodes
from snugnet.formats.tflite.entry import require
from snugnet.formats.tflite.node import Node
from snugnet.ir import Op, ops

_SAME, _VALID = 1, 2
_OPTIONS = struct.Struct("<3i")


@decodes("CUSTOM:Convolution2DTransposeBias", inputs=3)
def _decode_transpose_conv(node: Node) -> Op:
    stored = node.options["bytes"]
    if len(stored) < _OPTIONS.size:
        node.fail("its options are missing or damaged")
    padding, across, down = _OPTIONS.unpack_from(stored)
    if padding not in (_SAME, _VALID) or min(across, down) < 1:
        node.fail("its padding is neither SAME nor VALID, or its strides are not positive")
    require(all(value.dtype.kind == "f" for value in node.inputs), "it is quantised")
    crops = []
    for stride, size, taps in zip((down, across), node.shape(0, 4)[1:3], node.shape(1, 4)[1:3], strict=True):
        require(isinstance(size, int) and isinstance(taps, int), "its sizes are not fixed")
        total = max(int(taps or 0) - (int(size or 0) - 1) % stride - 1, 0) if padding == _SAME else 0
        crops.append((total // 2, total - total // 2))
    return ops.ConvTranspose(list(node.inputs), strides=(down, across), padding=tuple(crops))
