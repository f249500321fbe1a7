"""Recognising pixel shuffles that are spelt as a transposition of six axes, which TFLite Micro and the NPUs lack."""

from __future__ import annotations

import numpy as np

from snugnet.ir.ops import DepthToSpace, Gather, SpaceToDepth, Transpose, View
from snugnet.passes.engine import Editor, Outcome, rule

_DEPTH_FIRST = {(0, 1, 4, 2, 5, 3): True, (0, 3, 4, 1, 5, 2): False}
"""The transpositions that move channels into blocks, and whether each channel's block lies together before that."""
_BLOCK_THEN_CHANNEL = (3, 5, 1)
"""Of [batch, channel, row, row in block, column, column in block], the axes that space-to-depth joins."""


@rule(View)
def recognise_pixel_shuffle(op: View, edit: Editor) -> Outcome:
    """View → Transpose → View from one channels-first image to another."""
    turn = op.input.producer
    if not isinstance(turn, Transpose) or len(turn.order) != 6 or not isinstance(split := turn.input.producer, View):
        return None
    source = split.input
    chain = (source, turn.input, turn.output, op.output)
    if not all(value.type.is_static and value.quant == source.quant for value in chain) or source.type.rank != 4:
        return None
    if source.quant is not None and not source.quant.per_tensor:
        return None
    batch, channels, height, width = source.sizes
    block = turn.output.sizes[3] if turn.order in _DEPTH_FIRST else turn.input.sizes[3]
    if block < 2:
        return None
    if turn.order in _DEPTH_FIRST:
        depth = channels // block**2
        if turn.output.sizes != (batch, depth, height, block, width, block):
            return None
        if op.output.sizes != (batch, depth, height * block, width * block):
            return None
        depth_first = _DEPTH_FIRST[turn.order]
        spread = DepthToSpace([source], block=block, depth_first=depth_first, channels_last=False, rounding=op.rounding)
        return edit.replace(op, spread)
    rows, columns, joined = height // block, width // block, turn.order[1:4]
    if turn.order != (0, *joined, 2, 4) or turn.input.sizes != (batch, channels, rows, block, columns, block):
        return None
    if op.output.sizes != (batch, channels * block**2, rows, columns):
        return None
    stacked = SpaceToDepth([source], block=block, channels_last=False, rounding=op.rounding)
    if joined == _BLOCK_THEN_CHANNEL:
        return edit.replace(op, stacked)
    places = np.arange(channels * block**2, dtype=np.int32).reshape(block, block, channels)
    indices = places.transpose([_BLOCK_THEN_CHANNEL.index(axis) for axis in joined]).reshape(-1)
    inputs = [edit.emit(stacked, f"{op.output.name}_blocks"), edit.constant(f"{op.output.name}_channels", indices)]
    return edit.replace(op, Gather(inputs, axis=1, rounding=op.rounding))
