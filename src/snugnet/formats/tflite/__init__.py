"""TFLite flatbuffers. The writer is imported on first use, so that running a model does not pay for it."""

from __future__ import annotations

from snugnet.formats.tflite.reader import read as read
from snugnet.ir import Model, Op


def write(model: Model) -> bytes:
    """The model as a .tflite file."""
    from snugnet.formats.tflite.writer import write_model

    return write_model(model)


def refusal(op: Op) -> str | None:
    """Why a .tflite file cannot hold this operator, or None if it can."""
    from snugnet.formats.tflite.operator_writer import find_refusal

    return find_refusal(op)
