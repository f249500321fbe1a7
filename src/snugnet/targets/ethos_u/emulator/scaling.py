"""Multiplying by a fraction, as the NPU rounds it."""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from snugnet.errors import ModelError
from snugnet.ir import Array
from snugnet.targets.ethos_u.emulator.state import State

_RECORD_BYTES = 10
_SAFE = 1 << 62


class Rounding(Enum):
    DOUBLE = auto()
    """TFLite's: first to 31 bits fewer with ties up, and then with ties away from zero."""
    DOUBLE_UP = auto()
    TIES_UP = auto()
    TIES_AWAY = auto()
    TO_ZERO = auto()
    DOWN = auto()


_U55_ROUNDINGS: tuple[Rounding, ...] = (Rounding.DOUBLE, Rounding.DOWN, Rounding.TIES_UP)
_U85_ROUNDINGS: tuple[Rounding, ...] = (
    Rounding.DOUBLE,
    Rounding.TIES_UP,
    Rounding.DOUBLE_UP,
    Rounding.TIES_AWAY,
    Rounding.TO_ZERO,
    Rounding.DOWN,
)


class Scale(NamedTuple):
    """multiplier / 2^shift. Double rounding acts as if the values had been shifted left by `lifted` bits first."""

    multiplier: Array | int
    shift: Array | int
    rounding: Rounding
    lifted: int = 0

    def __call__(self, values: Array) -> Array:
        if not (np.any(self.shift) or np.any(self.multiplier != 1)):
            return values
        largest = max(int(values.max(initial=0)), -int(values.min(initial=0)))
        if largest * int(np.max(self.multiplier)) < _SAFE - (1 << 31):
            return np.asarray(np.right_shift(values * self.multiplier + self._nudge(values), self.shift))
        # The NPU's product has more than 64 bits.
        exact: Array = np.right_shift(values.astype(object) * self.multiplier + self._nudge(values), self.shift)
        return np.asarray(np.clip(exact, -_SAFE, _SAFE), np.int64)

    def _nudge(self, values: Array) -> Array | int:
        shift = np.asarray(self.shift, np.int64)
        half = np.where(shift > 0, 1 << np.maximum(shift - 1, 0), 0)
        early = np.where(shift > 31 - self.lifted, (1 << 30) >> self.lifted, 0)
        match self.rounding:
            case Rounding.DOUBLE if early.any():
                return np.where(values < 0, half - early, half + early)
            case Rounding.DOUBLE_UP:
                return np.asarray(half + early)
            case Rounding.TIES_AWAY:
                return np.where(values < 0, half - (shift > 0), half)
            case Rounding.TO_ZERO:
                return np.where(values < 0, half - (shift > 0) + half, 0)
            case Rounding.DOWN:
                return 0
        return half


def rounding_of(state: State, name: str) -> Rounding:
    """For the scale of the map with this name."""
    registers = state.registers
    if state.npu.is_u85:
        code, known = registers.field(f"{name}_scale", 45, 3), _U85_ROUNDINGS
    else:
        code, known = registers.field(f"{name}_precision", 14, 2), _U55_ROUNDINGS
    if code >= len(known):
        raise ModelError(f"it has the unknown rounding {code}")
    return known[code]


def register_scale(state: State, name: str) -> Scale:
    """The one scale of the map with this name."""
    field, register = state.registers.field, f"{name}_scale"
    lifted = field(register, 38, 5) if state.npu.is_u85 else 0
    return Scale(field(register, 0, 32), field(register, 32, 6), rounding_of(state, name), lifted)


def has_global_scale(state: State) -> bool:
    return bool(state.registers.field("ofm_precision", 8))


def scale_sums(state: State, sums: Array) -> Array:
    """By the output's one scale, or else by each channel's record, which also has a bias."""
    if has_global_scale(state):
        return register_scale(state, "ofm")(sums)
    records = _records(state)
    bias_bytes = 5 if not state.npu.is_u85 else 6 if state.registers.field("acc_format", 0, 2) else 4
    shift_byte = 8 if state.npu.is_u85 else 9
    bias = _little_endian(records[:, :bias_bytes])
    bias -= bias >> 8 * bias_bytes - 1 << 8 * bias_bytes
    multiplier = _little_endian(records[:, bias_bytes:shift_byte])
    return Scale(multiplier, records[:, shift_byte] & 63, rounding_of(state, "ofm"))(sums + bias)


def _records(state: State) -> Array:
    registers, depth = state.registers, state.output_shape[2]
    streams = 1 if state.npu.is_u85 else min(state.npu.cores, depth)
    records = np.empty((depth, _RECORD_BYTES), np.int64)
    for n in range(streams):
        own = records[n::streams]
        if own.size > registers.field(f"scale{n}_length", 0, 32):
            raise ModelError(f"its scales are too few for {depth:,} channels")
        stored = state.memory.read(registers.field("scale_region", 0, 3), registers.address(f"scale{n}_base"), own.size)
        own[...] = stored.reshape(own.shape)
    return records


def _little_endian(columns: Array) -> Array:
    return np.asarray((columns << 8 * np.arange(columns.shape[1])).sum(axis=1))
