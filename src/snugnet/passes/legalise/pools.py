"""Pools as several smaller ones."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby, zip_longest
from typing import Any

from snugnet.ir import Value
from snugnet.ir.ops import Activation, AveragePool, Conv, MaxPool, Pool
from snugnet.passes.engine import Declined, Editor, Outcome, rule
from snugnet.passes.legalise.emit import MOST_PIECES, joined, keeps_quant
from snugnet.passes.legalise.strides import course_of, is_plain_window
from snugnet.passes.pads.border import Obstacle
from snugnet.passes.pads.geometry import Sweep
from snugnet.passes.pads.unfold import unfold_window

_UNPADDED = ((0, 0), (0, 0))


def _is_plain_pool(op: Pool) -> bool:
    return is_plain_window(op) and keeps_quant(op) and max(op.dilations) == 1


def _pooled(edit: Editor, op: Pool, source: Value, **changes: Any) -> Value:
    return edit.emit(op.clone([source], name="", **changes), f"{op.output.name}/part")


@rule(Conv, Pool)
def pad_explicitly(op: Conv | Pool, edit: Editor) -> Outcome:
    """Padding becomes a Pad: of the zero point, or for a maximum of the lowest value."""
    try:
        return unfold_window(op, edit)
    except Obstacle as obstacle:
        return Declined(str(obstacle))


@rule(MaxPool)
def cascade_max_pool(op: MaxPool, edit: Editor) -> Outcome:
    """A maximum of maxima, each of which steps by 2 or 3."""
    if not _is_plain_pool(op):
        return None
    stages = list(zip_longest(*map(_stages, op.window, op.strides), fillvalue=(1, 1)))
    if len(stages) == 1:
        return None
    if isinstance(declined := pad_explicitly.apply(op, edit), Declined):
        return declined
    result = op.input
    for number, (rows, columns) in enumerate(stages, 1):
        window, strides = zip(rows, columns, strict=True)
        activation = op.activation if number == len(stages) else Activation.NONE
        result = _pooled(edit, op, result, window=window, strides=strides, padding=_UNPADDED, activation=activation)
    return edit.finish(op, result)


def _stages(taps: int, stride: int) -> list[tuple[int, int]]:
    """The window and the stride of each pool along one axis."""
    step = next((step for step in (3, 2) if stride % step == 0 and taps >= step), None)
    if stride <= 3 or step is None:
        return [(taps, stride)]
    return [(step + taps % step, step), *_stages(taps // step, stride // step)]


@rule(MaxPool)
def separate_max_pool(op: MaxPool, edit: Editor) -> Outcome:
    """The maximum of each row of the window, and then of those."""
    if not _is_plain_pool(op) or op.count_pads or min(op.window) == 1:
        return None
    (height, width), (down, across) = op.window, op.strides
    vertical, horizontal = (sweep.reached for sweep, _ in course_of(op))
    changes = {"window": (1, width), "strides": (1, across), "padding": ((0, 0), horizontal)}
    rows = _pooled(edit, op, op.input, activation=Activation.NONE, **changes)
    return edit.update(op, input=rows, window=(height, 1), strides=(down, 1), padding=(vertical, (0, 0)))


@rule(Pool)
def turn_tall_pool(op: Pool, edit: Editor) -> Outcome:
    """Swap the height and the width around a pool. On a single column that moves nothing."""
    if not _is_plain_pool(op) or op.window[0] <= op.window[1]:
        return None
    swap = (0, 2, 1, 3)
    source = edit.make.rearranged(op.input, op.input.sizes, swap, [op.input.sizes[axis] for axis in swap])
    padding = op.padding[::-1] if isinstance(op.padding, tuple) else op.padding
    wide = _pooled(edit, op, source, window=op.window[::-1], strides=op.strides[::-1], padding=padding)
    return edit.finish(op, edit.make.rearranged(wide, wide.sizes, swap, op.output.sizes))


@rule(AveragePool)
def average_by_regions(op: AveragePool, edit: Editor) -> Outcome:
    """One unpadded pool for each part of the output whose windows cover equally many cells of the input."""
    if not _is_plain_pool(op) or op.count_pads:
        return None
    course = course_of(op)
    if all(sweep.is_valid for sweep, _ in course) or not all(sweep.always_meets_input for sweep, _ in course):
        return None
    rows, columns = (_regions(*each) for each in course)
    if len(rows) * len(columns) > MOST_PIECES:
        return Declined(f"{op.label} would become {len(rows) * len(columns):,} pools")

    def pool(*region: tuple[range, int, int]) -> Value:
        cells, window, strides = zip(*region, strict=True)
        source = edit.make.cut(op.input, dict(enumerate(cells, 1)))
        return _pooled(edit, op, source, window=window, strides=strides, padding=_UNPADDED)

    bands = [joined(edit, [pool(row, column) for column in columns], 2) for row in rows]
    return edit.finish(op, joined(edit, bands, 1))


def _regions(sweep: Sweep, count: int) -> Sequence[tuple[range, int, int]]:
    """The cells, the window and the stride of each pool along one axis."""
    assert isinstance(sweep.size, int)
    starts = (index * sweep.stride - sweep.before for index in range(count))
    windows = [range(max(start, 0), min(start + sweep.span, sweep.size)) for start in starts]
    regions = []
    for is_whole, group in groupby(windows, key=lambda window: len(window) == sweep.span):
        members = list(group)
        for run in [members] if is_whole else [[window] for window in members]:
            regions.append((range(run[0].start, run[-1].stop), len(run[0]), sweep.stride if len(run) > 1 else 1))
    return regions
