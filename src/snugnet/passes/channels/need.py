"""Which channels the outputs depend on."""

from __future__ import annotations

import numpy as np

from snugnet.ir import Array, Op
from snugnet.passes.channels.flow import FIXED, Flow

_MOST_SWEEPS = 32
"""A need flows forwards only through a tie, so real models settle in a few. The limit keeps the time linear."""


def needed_channels(flow: Flow, multiple: int) -> Array:
    """For each number, whether it stays. Each layer's weights are read once, however many sweeps there are."""
    needed = np.zeros(flow.count, bool)
    for ids in (np.array([FIXED]), *flow.pinned):
        needed[ids] = True
    matters = {op: ~layer.absorbs(flow.read_by[op].bounds) for op, layer in flow.layers.items()}
    followed = np.zeros(flow.count, bool)

    def follow(op: Op, fills_up: bool) -> None:
        made, given = flow.tracks[op.output].ids, flow.read_by[op].ids
        if fills_up:
            kept = np.count_nonzero(needed[made])
            needed[made[~needed[made]][: -kept % multiple if kept else multiple]] = True
        rows, columns = np.flatnonzero(needed[made] & ~followed[made]), np.flatnonzero(matters[op] & ~needed[given])
        followed[made[rows]] = True
        if rows.size and columns.size:
            needed[given[flow.layers[op].read_by(rows, columns)]] = True

    # Layers are filled up to the multiple only once it is clear what they must keep.
    fills_up = False
    for _ in range(_MOST_SWEEPS):
        before = np.count_nonzero(needed)
        for op in reversed(flow.order):
            if tied := flow.ties.get(op):
                needed[np.array(tied)[:, needed[np.array(tied)].any(0)]] = True
            elif op in flow.layers:
                follow(op, fills_up)
        is_settled = np.count_nonzero(needed) == before
        if needed.all() or (is_settled and fills_up):
            return needed
        fills_up |= is_settled
    return np.ones(flow.count, bool)
