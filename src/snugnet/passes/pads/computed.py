"""The rule for a pad whose value is computed, and is the very zero point of the convolutions that read it."""

from __future__ import annotations

import numpy as np

from snugnet.errors import UnsupportedError
from snugnet.ir import Op, Value
from snugnet.ir.ops import Deferred, Identity, Pad, View
from snugnet.passes.engine import Applied, Declined, Editor, Outcome, rule
from snugnet.passes.pads.border import has_cells

_VALUE = 2
"""Its position among the inputs of ONNX's Pad."""


@rule(Deferred)
def fold_pad_of_zero_point(op: Deferred, edit: Editor) -> Outcome:
    pad = _with_any_value(op)
    if pad is None or edit.is_output(op.output):
        return None
    from snugnet.formats.onnx.repairs import input_zero_point, with_more_padding

    padded: dict[Op, Op] = {}
    for reader in op.output.uses:
        if (zero_point := input_zero_point(reader)) is None or op.output in reader.inputs[1:]:
            return None
        if _origin(zero_point) is not _origin(op.inputs[_VALUE]):
            return Declined(f"its value is computed, and is not the zero point of {reader.label}")
        if has_cells(pad.widths[:2]):
            return Declined(f"it pads the batch or the channels of {reader.label}")
        if (wider := with_more_padding(reader, [op.input, *reader.inputs[1:]], pad.widths[2:])) is None:
            return Declined(f"the padding of {reader.label} depends on its input's size")
        padded[reader] = wider
    for reader, wider in padded.items():
        edit.replace(reader, wider)
    return Applied("into " + ", ".join(reader.label for reader in padded)) if padded else None


def _with_any_value(op: Deferred) -> Pad | None:
    """The pad, if it only adds cells and its value is all that is computed."""
    if op.type_name != "Pad" or [position for position in op.needs if op.inputs[position].data is None] != [_VALUE]:
        return None
    if op.input.shape is None or op.inputs[_VALUE].dtype != op.input.dtype:
        return None
    inputs = list(op.inputs)
    inputs[_VALUE] = Value.constant("value", np.zeros((), op.input.dtype))
    try:
        pad = op.bind(inputs)
    except UnsupportedError:
        return None
    return (
        pad if isinstance(pad, Pad) and pad.mode == "constant" and min(map(min, pad.widths), default=0) >= 0 else None
    )


def _origin(value: Value) -> Value:
    while isinstance(value.producer, Identity | View):
        value = value.producer.input
    return value
