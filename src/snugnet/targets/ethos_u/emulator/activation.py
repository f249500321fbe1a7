"""From a scaled result to the stored one: the zero point, the clamp and any table."""

from __future__ import annotations

import numpy as np

from snugnet.errors import ModelError, UnsupportedError
from snugnet.ir import Array, DType
from snugnet.reference.approximations import sigmoid16, tanh16
from snugnet.targets.ethos_u.emulator.feature_maps import FeatureMap
from snugnet.targets.ethos_u.emulator.memory import INTERNAL
from snugnet.targets.ethos_u.emulator.state import State

_U8, _I8, _I16, _I32 = map(np.dtype, ("u1", "i1", "<i2", "<i4"))
_TABLE_RAM, _SLOT, _SEGMENTS = 2048, 256, 512
_CURVE_STEP = 1 / 12288
_U55_TANH, _U55_SIGMOID, _U55_TABLES = 3, 4, range(16, 24)
_U55_FORCED = {2: _U8, 3: _I8, 5: _I16}
_U85_TANH, _U85_SIGMOID = 10, 11
_U85_TABLES = {1: (_U8, _U8), 4: (_I8, _I8), 5: (_I8, _I16), 7: (_I8, _I32), 8: (_I16, _I16), 9: (_I16, _I32)}


def store(state: State, results: Array) -> None:
    output = FeatureMap(state, "ofm")
    results = (_activate_u85 if state.npu.is_u85 else _activate_u55)(state, output, results)
    state.flag = bool(results.flat[-1])
    output.write(_saturated(results, output.dtype))


def _saturated(values: Array, dtype: DType) -> Array:
    limits = np.iinfo(dtype)
    return np.asarray(np.clip(values, limits.min, min(limits.max, np.iinfo(np.int64).max)))


def _clamped(output: FeatureMap, values: Array) -> Array:
    low, high = output.number("activation_min"), output.number("activation_max")
    # Vela bounds a 32-bit output by the least int16 and the greatest uint16.
    if output.is_wide and high < low:
        high += 1 << 16
    return np.asarray(np.minimum(np.maximum(values, low), high))


def _activate_u55(state: State, output: FeatureMap, values: Array) -> Array:
    function, forced = state.registers.field("activation", 0, 5), state.registers.field("activation", 12, 3)
    if function in (_U55_TANH, _U55_SIGMOID):
        if output.dtype != _I16:
            raise UnsupportedError(f"the built-in tanh and sigmoid are emulated for int16 only, not {output.dtype}")
        # Vela scales the input as TFLite's kernels do, so the NPU is taken to go on as they do.
        curve = (tanh16 if function == _U55_TANH else sigmoid16)(_saturated(values, _I32), _CURVE_STEP)
        return _clamped(output, curve + output.zero_point)
    if (function and function not in _U55_TABLES) or (forced and forced not in _U55_FORCED):
        raise ModelError(f"it has the unknown activation {state.registers['activation']:#x}")
    if forced or not output.is_wide:
        values = _clamped(output, values + output.zero_point)
    if not function:
        return values
    address = state.npu.internal_bytes - _TABLE_RAM + _SLOT * _U55_TABLES.index(function)
    return _look_up(state, values, address, _U55_FORCED.get(forced, output.dtype), output.dtype)


def _activate_u85(state: State, output: FeatureMap, values: Array) -> Array:
    function, number = state.registers.field("activation", 0, 5), state.registers.field("activation", 5, 3)
    if function in (_U85_TANH, _U85_SIGMOID):
        return _clamped(output, _curve(values, _segments(state, 0), function == _U85_TANH) + output.zero_point)
    values = values + output.zero_point
    if not state.registers.field("activation", 12):
        values = _clamped(output, values)
    if not function:
        return values
    if function not in _U85_TABLES:
        raise ModelError(f"it has the unknown activation {function}")
    index, entry = _U85_TABLES[function]
    return _look_up(state, values, number * (_TABLE_RAM if index == _I16 else _SLOT * entry.itemsize), index, entry)


def _look_up(state: State, values: Array, address: int, index: DType, entry: DType) -> Array:
    if index.itemsize > 2:
        raise ModelError(f"it looks {index} values up in a table")
    places = _saturated(values, index) - np.iinfo(index).min
    if index.itemsize == 1:
        return np.asarray(state.memory.read(INTERNAL, address, 256, entry).astype(np.int64)[places])
    bases, slopes = _segments(state, address)
    exact = (bases[places >> 7] << 7) + slopes[places >> 7] * (places & 127)
    return np.asarray(exact if entry.itemsize > 2 else (exact + 64) >> 7)


def _segments(state: State, address: int) -> Array:
    """The bases and the slopes of a 16-bit table."""
    return state.memory.read(INTERNAL, address, 2 * _SEGMENTS, _I16).astype(np.int64).reshape(_SEGMENTS, 2).T


def _curve(values: Array, segments: Array, is_tanh: bool) -> Array:
    """Either function, from a table's segments of 65536 · sigmoid − 32768. Ties go away from the middle."""
    bits = 8 if is_tanh else 9
    reach = (_SEGMENTS // 2 << bits) - 1
    values = np.clip(values, -reach, reach)
    bases, slopes = segments[:, (values >> bits) + _SEGMENTS // 2]
    exact = (bases << bits) + slopes * (values & (1 << bits) - 1) - (values < 0)
    return np.asarray((exact + 128) >> 8 if is_tanh else np.maximum((exact + (1 << 24) + 512) >> 10, 1))
