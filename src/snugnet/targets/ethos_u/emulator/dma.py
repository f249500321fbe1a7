"""Copies: of one run of bytes, or of rows and planes of them. On a U85 the rows of one side may come from indices."""

from __future__ import annotations

import numpy as np

from snugnet.errors import InputError, ModelError
from snugnet.ir import Array
from snugnet.targets.ethos_u.emulator.memory import INTERNAL, check_size
from snugnet.targets.ethos_u.emulator.state import State


def copy(state: State, parameter: int) -> None:
    registers = state.registers
    axes = registers.field("dma_source_region" if state.npu.is_u85 else "dma_target_region", 9, 2)
    planes, rows = registers["dma_size1"] if axes > 1 else 1, registers["dma_size0"] if axes else 1
    shape = planes, rows, registers.address("dma_length")
    if 0 in shape:
        raise ModelError("it copies no bytes")
    (source, read), (target, written) = _side(state, "source", shape), _side(state, "target", shape)
    check_size(shape)
    target[written] = source[read]


def _side(state: State, name: str, shape: tuple[int, int, int]) -> tuple[Array, tuple[Array, ...]]:
    """Its memory, and the index of the rows to copy."""
    registers, (planes, rows, length) = state.registers, shape
    settings = f"dma_{name}_region"
    region = INTERNAL if registers.field(settings, 8) else registers.field(settings, 0, 3)
    strides, picks = (rows * length, length), tuple[Array, ...]()
    if state.npu.is_u85:
        strides = registers.stride(f"dma_{name}_stride1"), registers.stride(f"dma_{name}_stride0")
        if registers.field(settings, 11):
            picks = np.arange(planes)[:, None], _indices(state, planes, rows)
            rows = int(picks[1].max()) + 1
    elif registers.field(settings, 9, 2):
        strides = rows * length + registers.stride("dma_skip1"), length + registers.stride("dma_skip0")
    address, writes = registers.address(f"dma_{name}"), name == "target"
    return state.memory.view(region, address, (planes, rows, length), (*strides, 1), writes=writes), picks


def _indices(state: State, planes: int, rows: int) -> Array:
    registers = state.registers
    region, strides = registers.field("dma_index_region", 0, 3), (4 * rows + registers.stride("dma_index_skip1"), 4)
    indices = state.memory.view(region, registers.address("dma_index"), (planes, rows), strides, "<u4")
    if indices.max() > registers.field("dma_index_max", 0, 31):
        raise InputError("an index is outside its axis")
    return indices.astype(np.int64)
