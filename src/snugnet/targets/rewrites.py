"""The rewrites that a target may ask for, and when each is worth a trial."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from snugnet.consumers.vela.patterns import MAX_STRIDE, absorbed_pad
from snugnet.ir import Op, ops
from snugnet.passes.engine import Editor, Outcome, Rule
from snugnet.passes.legalise import (
    barriers,
    convolutions,
    islands,
    means,
    movement,
    pools,
    reductions,
    selection,
    strides,
    types,
)
from snugnet.passes.shuffles import merge_channel_shuffle
from snugnet.passes.spelling.movement import transpose_batch_blocks

_FEW_CHANNELS = 16
"""Up to here a layer leaves so much of the MAC array idle that more arithmetic may take less time."""


@dataclass(frozen=True)
class Rewrite:
    """Every rewrite is tried on an operator that the NPU refuses. On one that it takes, only if it `may_speed_up`."""

    rule: Rule[Any]
    may_speed_up: Callable[[Any], bool] = lambda op: False

    def apply(self, op: Op, edit: Editor) -> Outcome:
        """A pad before a convolution first becomes its padding, so that the rule sees both as one."""
        if isinstance(op, ops.Conv) and (pad := absorbed_pad(op)) and min(map(min, pad.widths)) >= 0:
            edit.update(op, input=pad.input, padding=op.split(pad.widths)[1])
        return self.rule.apply(op, edit)


def _always(op: Op) -> bool:
    return True


def _has_long_stride(op: ops.Windowed) -> bool:
    return max(op.strides) > MAX_STRIDE


def _wastes_lanes(op: ops.Conv) -> bool:
    return _has_long_stride(op) or (max(op.strides) > 1 and op.filter_shape[-1] <= _FEW_CHANNELS // 4)


def _is_split_up(op: ops.Conv) -> bool:
    """Whether Vela runs it as several operations, or it is a depthwise layer of few channels."""
    return op.filter_shape[0] > op.groups or op.groups <= _FEW_CHANNELS or _has_long_stride(op)


SHUFFLES = [Rewrite(merge_channel_shuffle, _always)]
"""Tried first, while the chains that they recognise are whole."""

REWRITES = [
    *(Rewrite(fold, _wastes_lanes) for fold in strides.STRIDE_FOLDS),
    Rewrite(strides.stride_then_slice(3), _has_long_stride),
    Rewrite(strides.stride_then_slice(2)),
    Rewrite(strides.stride_then_slice(1)),
    Rewrite(convolutions.merge_groups, lambda op: op.groups > 1 and _is_split_up(op)),
    Rewrite(convolutions.split_groups),
    Rewrite(convolutions.convolve_by_phase, _always),
    Rewrite(pools.cascade_max_pool, _has_long_stride),
    Rewrite(pools.separate_max_pool, lambda op: min(op.window) > 2),
    Rewrite(pools.average_by_regions, _has_long_stride),
    Rewrite(pools.turn_tall_pool),
    Rewrite(replace(barriers.copy_input, kinds=(ops.Convolution, ops.Pool, ops.Unary))),
    Rewrite(pools.pad_explicitly),
    Rewrite(movement.transpose_blocks),
    Rewrite(transpose_batch_blocks),
    Rewrite(movement.repeat_cells),
    Rewrite(movement.broadcast_by_joining),
    Rewrite(movement.resize_batch_as_channels),
    Rewrite(movement.drop_idle_resize),
    Rewrite(movement.transpose_in_steps, _always),
    Rewrite(movement.transpose_by_slices, _always),
    Rewrite(movement.reshape_before_arg_reduce),
    Rewrite(movement.arg_reduce_of_one_image),
    Rewrite(types.rank_stored_values),
    Rewrite(types.compute_in_int8),
    Rewrite(types.skip_change_of_sign),
    Rewrite(selection.gather_filters, _always),
    Rewrite(selection.scatter_filters, _always),
    Rewrite(selection.gather_by_convolution, _always),
    Rewrite(selection.gather_by_slices, _always),
    Rewrite(selection.slice_by_gathers),
    Rewrite(selection.mirror_by_selection),
    Rewrite(selection.mirror_by_copies),
    Rewrite(means.mean_over_image),
    Rewrite(means.mean_along_width),
    Rewrite(reductions.keep_reduced_axes),
    Rewrite(reductions.sum_along_one_axis),
    Rewrite(replace(barriers.copy_output, kinds=(ops.Convolution, ops.Slice))),
    Rewrite(islands.quantise_island),
    Rewrite(islands.rescale_by_convolution),
]
