"""The operations on one or two maps, cell by cell."""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum

import numpy as np

from snugnet.errors import ModelError
from snugnet.ir import Array
from snugnet.reference.fixed_point import bit_length
from snugnet.targets.ethos_u.emulator.activation import store
from snugnet.targets.ethos_u.emulator.feature_maps import FeatureMap
from snugnet.targets.ethos_u.emulator.scaling import Scale, has_global_scale, register_scale, rounding_of
from snugnet.targets.ethos_u.emulator.state import State

_LOW_WORD = 0xFFFF_FFFF


class Mode(IntEnum):
    """The U55 has those up to SHIFT_LEFT."""

    MULTIPLY = 0
    ADD = 1
    SUBTRACT = 2
    MINIMUM = 3
    MAXIMUM = 4
    LEAKY_RELU = 5
    ABSOLUTE = 6
    LEADING_ZEROS = 7
    SHIFT_RIGHT = 8
    SHIFT_LEFT = 9
    SHIFT_RIGHT_UNSIGNED = 10
    DIVIDE = 11
    EQUAL = 16
    NOT_EQUAL = 17
    GREATER_EQUAL = 18
    GREATER = 19
    AND = 33
    OR = 34
    XOR = 35
    NOT = 36
    AND_NOT = 42


_UNARY: dict[Mode, Callable[[Array], Array]] = {
    Mode.ABSOLUTE: np.abs,
    Mode.LEADING_ZEROS: lambda a: 32 - bit_length(a & _LOW_WORD),
    Mode.NOT: np.invert,
}
_BINARY: dict[Mode, Callable[[Array, Array], Array]] = {
    Mode.MULTIPLY: np.multiply,
    Mode.ADD: np.add,
    Mode.SUBTRACT: np.subtract,
    Mode.MINIMUM: np.minimum,
    Mode.MAXIMUM: np.maximum,
    Mode.SHIFT_LEFT: lambda a, b: a << (b & 31),
    Mode.DIVIDE: lambda a, b: np.sign(a) * np.sign(b) * (abs(a) // np.maximum(abs(b), 1)),
    # True has every bit set.
    Mode.EQUAL: lambda a, b: np.where(a == b, -1, 0),
    Mode.NOT_EQUAL: lambda a, b: np.where(a != b, -1, 0),
    Mode.GREATER_EQUAL: lambda a, b: np.where(a >= b, -1, 0),
    Mode.GREATER: lambda a, b: np.where(a > b, -1, 0),
    Mode.AND: np.bitwise_and,
    Mode.OR: np.bitwise_or,
    Mode.XOR: np.bitwise_xor,
    Mode.AND_NOT: lambda a, b: a & ~b,
}


def elementwise(state: State, parameter: int) -> None:
    if parameter not in tuple(Mode) or (parameter > Mode.SHIFT_LEFT and not state.npu.is_u85):
        raise ModelError(f"it has the unknown element-wise mode {parameter}")
    mode, first = Mode(parameter), FeatureMap(state, "ifm")
    if mode is Mode.LEAKY_RELU:
        return store(state, _leaky_relu(state, _operand(state, "ifm")))
    if mode in _UNARY:
        cells = _operand(state, "ifm")
        results = _UNARY[mode](register_scale(state, "ifm")(cells) if state.npu.is_u85 else cells)
    else:
        results = _combine(state, mode, *(_u85_operands(state) if state.npu.is_u85 else _u55_operands(state, mode)))
    if has_global_scale(state) and (state.npu.is_u85 or mode <= Mode.SUBTRACT or mode is Mode.ABSOLUTE):
        scale = register_scale(state, "ofm")
        results = (scale._replace(multiplier=1) if first.is_wide and mode is Mode.MULTIPLY else scale)(results)
    return store(state, results)


def _combine(state: State, mode: Mode, first: Array, second: Array) -> Array:
    if mode is Mode.SHIFT_RIGHT:
        return Scale(1, second & 63, rounding_of(state, "ofm"))(first)
    if mode is Mode.SHIFT_RIGHT_UNSIGNED:
        dtype = FeatureMap(state, "ifm").dtype
        return np.asarray(
            (first.astype(f"u{dtype.itemsize}") >> (second & 31).astype(np.uint8)).astype(dtype), np.int64
        )
    return _BINARY[mode](first, second)


def _leaky_relu(state: State, cells: Array) -> Array:
    if state.npu.is_u85:
        return np.where(cells < 0, register_scale(state, "ifm2")(cells), register_scale(state, "ifm")(cells))
    return np.where(cells < 0, register_scale(state, "ofm")(cells), cells)


def _operand(state: State, name: str) -> Array:
    """With a size of 1 along the axes that it is broadcast on."""
    register, field = f"{name}_broadcast", state.registers.field
    if field(register, 3 if state.npu.is_u85 else 7):
        return FeatureMap(state, name).scalar()
    height, width, depth = (1 if field(register, axis) else size for axis, size in enumerate(state.output_shape))
    return FeatureMap(state, name).read((height, width, depth))


def _u85_operands(state: State) -> list[Array]:
    return [register_scale(state, name)(_operand(state, name)) for name in ("ifm", "ifm2")]


def _u55_operands(state: State, mode: Mode) -> list[Array]:
    """The terms of a sum both get a 16-bit factor, or else one gets a full scale and the other a shift."""
    field, first = state.registers.field, FeatureMap(state, "ifm")
    operands = [_operand(state, "ifm"), _operand(state, "ifm2")][:: -1 if field("ifm2_broadcast", 6) else 1]
    if mode not in (Mode.ADD, Mode.SUBTRACT) or first.is_wide:
        return operands
    if not (scaled := field("ifm_precision", 8, 2)):
        return [operands[0] * field("ifm_scale", 0, 16), operands[1] * field("ifm2_scale", 0, 16)]
    lifted = 20 if first.dtype.itemsize == 1 else 15
    scale = register_scale(state, "ifm")._replace(lifted=lifted)
    return [scale(cells) if number == scaled else cells << lifted - 1 for number, cells in enumerate(operands, 1)]
