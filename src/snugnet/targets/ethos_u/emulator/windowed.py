"""Convolutions and pools: the operations that go through the accumulators."""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum

import numpy as np

from snugnet.errors import ModelError
from snugnet.ir import Array
from snugnet.targets.ethos_u.emulator.activation import store
from snugnet.targets.ethos_u.emulator.feature_maps import FeatureMap
from snugnet.targets.ethos_u.emulator.kernel import Footprint
from snugnet.targets.ethos_u.emulator.scaling import scale_sums
from snugnet.targets.ethos_u.emulator.state import State
from snugnet.targets.ethos_u.emulator.weights import kernel_weights

_TAPS = (3, 4)
_FAR = 1 << 62
_KEEP, _FROM_SECOND_INPUT = 1, 2


class Pool(IntEnum):
    """The U55 has the first three."""

    MAX = 0
    AVERAGE = 1
    DEPTH_SUM = 2
    SUM = 3
    NONE = 4
    MIN = 5
    ARG_MAX_X = 6
    ARG_MAX_Y = 7


def convolve(state: State, parameter: int) -> None:
    kernel, depth = Footprint.of(state.registers), state.registers.size("ifm_depth")
    # Doubles hold these sums exactly, and have a fast product.
    windows = kernel.windows(state, kernel.input(state, depth).astype(np.float64))
    if state.npu.is_u85 and parameter & 1:
        if kernel.taps != (1, 1):
            raise ModelError("it takes weights from a feature map, and has more than one tap")
        weights = FeatureMap(state, "ifm2").read((1, state.output_shape[2], depth))[0][:, None, None]
    else:
        weights = kernel_weights(state, kernel, is_depthwise=False)
    sums = np.zeros(state.output_shape).reshape(-1, len(weights))
    for row, column in np.ndindex(kernel.taps):
        sums += windows[..., row, column].reshape(-1, depth) @ weights[:, row, column].T.astype(np.float64)
    _finish(state, _wrapped(state, sums.astype(np.int64).reshape(state.output_shape)))


def convolve_depthwise(state: State, parameter: int) -> None:
    kernel = Footprint.of(state.registers)
    windows = kernel.windows(state, kernel.input(state, state.output_shape[2]))
    weights = kernel_weights(state, kernel, is_depthwise=True)[..., 0].transpose(1, 2, 0).astype(np.int64, order="C")
    sums = np.zeros(state.output_shape, np.int64)
    for row, column in np.ndindex(kernel.taps):
        sums += windows[..., row, column] * weights[row, column]
    _finish(state, _wrapped(state, sums))


def _wrapped(state: State, sums: Array) -> Array:
    """To the accumulators' width."""
    is_wide = state.registers.field("acc_format", 0, 2) == 1
    spare = 64 - (32 if not is_wide else 48 if state.npu.is_u85 else 40)
    return sums if FeatureMap(state, "ifm").dtype.itemsize == 1 else np.asarray(sums << spare >> spare)


def pool(state: State, parameter: int) -> None:
    if parameter > (Pool.ARG_MAX_Y if state.npu.is_u85 else Pool.DEPTH_SUM):
        raise ModelError(f"it has the unknown pooling mode {parameter}")
    mode, kernel = Pool(parameter), Footprint.of(state.registers)
    if mode is Pool.NONE:
        return _finish(state, np.zeros((1, 1, 1), np.int64))
    cells = kernel.input(state, state.registers.size("ifm_depth") if mode is Pool.DEPTH_SUM else state.output_shape[2])
    if mode is Pool.MIN:
        return _finish(state, kernel.windows(state, cells, _FAR).min(_TAPS), np.minimum)
    if mode is Pool.MAX:
        greatest = kernel.windows(state, cells, -_FAR).max(_TAPS)
        return _finish(state, greatest, np.maximum) if state.npu.is_u85 else store(state, greatest)
    if mode in (Pool.ARG_MAX_X, Pool.ARG_MAX_Y):
        across = _TAPS[mode is Pool.ARG_MAX_Y]
        return _finish(state, kernel.windows(state, cells, -_FAR).max(across).argmax(-1) << 16)
    sums = kernel.windows(state, cells.sum(2, keepdims=True) if mode is Pool.DEPTH_SUM else cells).sum(_TAPS)
    if mode is not Pool.AVERAGE or not (state.npu.is_u85 or kernel.is_padded):
        return _finish(state, sums)
    counts = np.maximum(kernel.windows(state, np.ones_like(cells[..., :1])).sum(_TAPS), 1)
    averages = np.sign(sums) * ((abs(sums) + counts // 2) // counts)
    return _finish(state, averages) if state.npu.is_u85 else store(state, averages)


def _finish(state: State, sums: Array, combine: Callable[[Array, Array], Array] = np.add) -> None:
    """A U85 may start from earlier accumulators, and may keep these in place of an output."""
    if state.npu.is_u85:
        source = state.registers.field("acc_format", 4, 2)
        if source == _FROM_SECOND_INPUT:
            sums = combine(sums, FeatureMap(state, "ifm2").read(state.output_shape))
        elif source == _KEEP:
            if state.accumulators is None or state.accumulators.shape != state.output_shape:
                raise ModelError("it goes on from accumulators that no operation of its size has left")
            sums = combine(sums, state.accumulators)
        state.accumulators = np.broadcast_to(sums, state.output_shape)
        if state.registers.field("acc_format", 6):
            return
    store(state, scale_sums(state, sums))
