"""A windowed operator of one, two or three axes, as the three that the kernels take."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from snugnet.codegen.kernels.staging import Extent, Window
from snugnet.ir import ops
from snugnet.plan.calls import Sizing


def in_3d(sizes: Sequence[int], filler: int = 1) -> tuple[int, ...]:
    return (filler,) * (3 - len(sizes)) + tuple(sizes)


def window_of(op: ops.Windowed) -> Window:
    """A single tap has no dilation to speak of."""
    gaps = [gap if taps > 1 else 1 for taps, gap in zip(op.kernel, op.dilations, strict=True)]
    return Window(in_3d(op.kernel), in_3d(op.strides), in_3d(gaps))


def extent_of(op: ops.Windowed, sizing: Sizing) -> Extent:
    source, target = sizing.shapes[op.input], sizing.shapes[op.output]
    pads = sizing.pads_of(op)
    if len(pads) == 2:
        return Extent(source[0], (1, *source[1:3]), (1, *target[1:3]), (0, pads[0][0], pads[1][0]))
    before = [pad for pad, _ in pads]
    return Extent(source[0], in_3d(source[1:-1]), in_3d(target[1:-1]), in_3d(before, 0))


class Phase(NamedTuple):
    """Along one axis, the outputs at `offset` plus multiples of the stride are a plain convolution with these taps."""

    offset: int
    taps: list[int]
    gap: int
    before: int


def phases_of(taps: int, stride: int, gap: int, crop: int) -> list[Phase]:
    phases = []
    for offset in range(stride):
        own = [tap for tap in reversed(range(taps)) if (offset + crop - tap * gap) % stride == 0]
        spacing = gap // math.gcd(stride, gap) if len(own) > 1 else 1
        phases.append(Phase(offset, own, spacing, (own[0] * gap - offset - crop) // stride if own else 0))
    return phases
