"""The last edits to a rewritten model, for what its own file had that a runtime refuses."""

from __future__ import annotations

from snugnet.formats.tflite.repairs import mend_stored_sizes
from snugnet.ir import Model
from snugnet.passes.engine import Trace, apply_rules


def mend(model: Model, trace: Trace) -> None:
    if model.format == "tflite":
        mend_stored_sizes(model)
    elif model.format == "onnx":
        from snugnet.formats.onnx.repairs import separate_int8_constants
        from snugnet.passes.spelling.onnx_runtime import suit_onnx_runtime

        for graph in model.graphs():
            apply_rules(graph, [suit_onnx_runtime], trace)
        separate_int8_constants(model)
