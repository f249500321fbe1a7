"""A scatter to constant places, as exporters write an assignment to a slice, becomes copies."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from snugnet.ir import Array, Value
from snugnet.ir.builder import Builder
from snugnet.ir.ops.indexing import ScatterNd
from snugnet.passes.engine import Declined, Editor, Outcome, rule
from snugnet.reference.indexing import scattered_cells


@rule(ScatterNd)
def splice_scatter(op: ScatterNd, edit: Editor) -> Outcome:
    data, indices, updates = op.inputs
    if indices.data is None or not all(value.type.is_static for value in op.inputs):
        return Declined("its places are known only at run time")
    if data.data is not None and updates.data is not None:
        return None
    places, make = scattered_cells(op, data.sizes, indices.data), edit.builder(op)
    if 0 in updates.sizes:
        return edit.forward(op.output, data)
    box = [range(low, high + 1) for low, high in zip(places.min(0).tolist(), places.max(0).tolist(), strict=True)]
    sizes, rest = tuple(map(len, box)), data.sizes[len(box) :]
    cells = np.ravel_multi_index(tuple(places.T), data.sizes[: len(box)])
    if op.combine != "replace" and len(np.unique(cells)) < len(cells):
        return Declined("it combines several updates into one cell")
    if math.prod(sizes) == len(cells) and np.all(np.diff(cells) > 0):
        patch = make.as_shape(updates, (*sizes, *rest))
        if op.combine != "replace":
            patch = make.binary(op.combine, make.cut(data, dict(enumerate(box))), patch)
        return edit.forward(op.output, _spliced(make, data, patch, box))
    return make.finish(make.reshape(_shuffled(make, op, cells, math.prod(rest)), data.sizes))


def _spliced(make: Builder, whole: Value, patch: Value, box: Sequence[range], axis: int = 0) -> Value:
    """The axes before `axis` count only within the box."""
    if axis == len(box):
        return patch
    outer, span = dict(enumerate(box[:axis])), box[axis]
    before, after = (
        [make.cut(whole, outer | {axis: kept})] if kept else []
        for kept in (range(span.start), range(span.stop, whole.sizes[axis]))
    )
    return make.concat([*before, _spliced(make, whole, patch, box, axis + 1), *after], axis)


def _shuffled(make: Builder, op: ScatterNd, cells: Array, run: int) -> Value:
    """A gather from the data's rows and the updates', laid end to end."""
    old, new = (make.reshape(value, (-1, run)) for value in (op.input, op.inputs[2]))
    if op.combine != "replace":
        new = make.binary(op.combine, make.take(old, cells, 0), new)
    sources = np.arange(old.sizes[0])
    sources[cells] = old.sizes[0] + np.arange(len(cells))
    return make.take(make.concat([old, new], 0), sources, 0)
