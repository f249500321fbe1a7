"""Turning a float model into an integer one."""

from __future__ import annotations

from typing import Any

from snugnet.data import Source
from snugnet.errors import InputError
from snugnet.ir import Model
from snugnet.jobs.arguments import require_model
from snugnet.jobs.convert import Converted, convert


def quantize(model: Model, calibration: Source, *, format: str | None = None, **options: Any) -> Converted:
    """Quantise to full-integer TFLite or to QDQ ONNX, with float inputs and outputs. `model` stays as it is.

    This is `convert` with calibration, and takes its options. `format` defaults to the model's own, and to "tflite"
    for a PyTorch model. `report.quantization` has each layer's signal-to-noise ratio.
    """
    require_model(model, "quantize")
    if calibration is None:
        raise InputError("quantize needs calibration data: images, arrays or an iterable of them")
    own = "tflite" if model.format == "torch" else model.format
    return convert(model, format=format or own, calibration=calibration, **options)
