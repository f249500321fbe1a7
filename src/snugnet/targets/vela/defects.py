"""The models on which Vela 5.2 crashes, or writes wrong code without a word."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from snugnet.ir import Op, ops
from snugnet.targets.cost.hardware import ACCELERATORS
from snugnet.targets.placement import Placement
from snugnet.targets.target import Target
from snugnet.targets.vela.patterns import MAX_STRIDE, absorbed_pad, space_to_batch_ends


@dataclass(frozen=True)
class Defect:
    op: Op
    problem: str

    def __str__(self) -> str:
        return f"{self.op.label}: {self.problem}"


def defects(placements: Mapping[Op, Placement], target: Target) -> list[Defect]:
    return [
        Defect(op, text) for op, placement in placements.items() for text in _problems(op, placement.on_npu, target)
    ]


def has_defect(op: Op, target: Target) -> bool:
    """Whether Vela goes wrong on this operator, which the NPU takes."""
    return any(_problems(op, True, target))


def _problems(op: Op, on_npu: bool, target: Target) -> Iterator[str]:
    if target.vela is None:
        return
    yield from _refusals(op)
    if on_npu:
        yield from _miscompiles(op)
        if not ACCELERATORS[target.vela].keeps_accumulators:
            yield from _crashes(op)


def _refusals(op: Op) -> Iterator[str]:
    for value in (*op.inputs, *op.outputs):
        if value.quant is not None and math.inf in value.quant.scales:
            yield f"Vela refuses the whole model, because {value.name!r} has an infinite scale"
            return
    if op.kind == "hard_swish" and op.input.dtype.itemsize != 1:
        yield "Vela refuses the whole model, because this hard swish is not 8 bits wide"


def _crashes(op: Op) -> Iterator[str]:
    if isinstance(op, ops.Resize) and op.input.type.is_static:
        batch, sizes, _ = op.split(op.input.sizes)
        if batch > 1 and max(sizes) > 1 and op.input.shape != op.output.shape:
            yield "Vela crashes on a resize of more than one image"
    if not isinstance(op, ops.Conv) or op.kind != "conv" or not op.output.type.is_static:
        return
    counts = op.split(op.output.sizes)[1]
    if any(stride > MAX_STRIDE and count > 1 for stride, count in zip(op.strides, counts, strict=True)):
        if op.groups > 1:
            yield f"Vela crashes on a grouped convolution with a stride above {MAX_STRIDE}"
        elif absorbed_pad(op):
            yield f"Vela crashes on a pad before a convolution with a stride above {MAX_STRIDE}"


def _miscompiles(op: Op) -> Iterator[str]:
    if isinstance(op, ops.Pad) and op.mode != "constant" and any(map(any, (*op.widths[:-3], op.widths[-1]))):
        yield "Vela writes wrong code, with no warning, for a mirror pad on the channels or the batch"
    ends = space_to_batch_ends(op)
    if ends and isinstance(op, ops.Conv) and not _is_centred(op, *ends):
        yield "Vela writes wrong code, with no warning: it ignores the pads of the space-to-batch around it"


def _is_centred(conv: ops.Conv, first: Op, last: Op) -> bool:
    """Whether the windows start where Vela puts them, which is with half of all the padding in front."""
    assert isinstance(first, ops.SpaceToBatch) and isinstance(last, ops.BatchToSpace)
    own = conv.pads_for(conv.input.shape)
    if own is None or not (first.input.type.is_static and last.output.type.is_static):
        return True
    # A one-dimensional signal lies along whichever axis the kernel extends on.
    axes = range(2) if len(first.blocks) == 2 else [conv.spans.index(max(conv.spans))]
    for index, axis in enumerate(axes):
        block = first.blocks[index]
        total = last.output.sizes[1 + index] + (conv.spans[axis] - 1) * block - first.input.sizes[1 + index]
        if first.padding[index][0] + own[axis][0] * block - last.crops[index][0] != max(total, 0) // 2:
            return False
    return True
