"""The order in which weight streams hold a kernel. The result is by output, tap row, tap column and input."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from snugnet.errors import ModelError
from snugnet.ir import Array
from snugnet.targets.ethos_u.emulator.codec import decode_fast, decode_standard
from snugnet.targets.ethos_u.emulator.feature_maps import FeatureMap
from snugnet.targets.ethos_u.emulator.kernel import Footprint, Pair
from snugnet.targets.ethos_u.emulator.memory import check_size
from snugnet.targets.ethos_u.emulator.payload import Npu
from snugnet.targets.ethos_u.emulator.state import State

_MICROBLOCK_PIXELS = (1, 2, 4, 4, 8, 16)
_DEALT = 4
"""The U85 deals outputs to its streams in fours."""
_MOST_PIECES = 1 << 18


class Piece(NamedTuple):
    """A run of a stream: an array of `shape`. Of its `axes`, two count outputs, one taps, and the rest inputs.

    `outputs`, `rows` and `columns` place its first outputs and its `real_taps`. All else is padding.
    """

    shape: tuple[int, ...]
    axes: tuple[int, ...]
    outputs: Array
    real_taps: Array
    rows: Array
    columns: Array
    inputs: range


@dataclass(frozen=True)
class Layout:
    """All that the order depends on. A depthwise kernel has one input."""

    npu: Npu
    outputs: int
    inputs: int
    taps: Pair
    strides: Pair
    sub_kernel: Pair
    block_depth: int
    group_depth: int
    is_depthwise: bool
    is_part_kernel: bool
    has_wide_input: bool
    is_fast: bool
    is_sparse: bool

    @classmethod
    def of(cls, state: State, kernel: Footprint, is_depthwise: bool) -> Layout:
        registers, npu = state.registers, state.npu
        group_depth = 4 if npu.macs == 32 else 8
        if npu.is_u85:
            microblock = registers.field("acc_format", 8, 3)
            pixels = _MICROBLOCK_PIXELS[microblock] if microblock < len(_MICROBLOCK_PIXELS) else npu.macs
            if (group_depth := npu.macs // (8 * pixels)) < _DEALT * npu.cores:
                raise ModelError(f"it has the microblock {microblock}, which an {npu.name} lacks")
        span = 4 if registers.field("kernel_stride", 5) else 8
        return cls(
            npu,
            state.output_shape[2],
            1 if is_depthwise else registers.size("ifm_depth"),
            kernel.taps,
            kernel.strides,
            (span // kernel.dilations[0], span // kernel.dilations[1]),
            registers.size("ofm_block_depth"),
            group_depth,
            is_depthwise,
            is_part_kernel=bool(registers.field("kernel_stride", 2)) and not is_depthwise,
            has_wide_input=FeatureMap(state, "ifm").dtype.itemsize == 2,
            is_fast=bool(registers.field("weight_format", 0)),
            is_sparse=bool(registers.field("weight_format", 4)),
        )

    def input_blocks(self, depth: int) -> list[range]:
        return [range(first, min(first + depth, self.inputs)) for first in range(0, self.inputs, depth)]

    def sub_kernels(self, axis: int) -> list[range]:
        size, step = self.taps[axis], self.sub_kernel[axis]
        return [range(first, min(first + step, size)) for first in range(0, size, step)]


def kernel_weights(state: State, kernel: Footprint, is_depthwise: bool) -> Array:
    layout, registers = Layout.of(state, kernel, is_depthwise), state.registers
    streams = [
        state.memory.read(registers.field("weight_region", 0, 3), registers.address(f"weight{n}_base"), length)
        if (length := registers.field(f"weight{n}_length", 0, 32))
        else np.zeros(0, np.uint8)
        for n in range(1 if layout.is_fast else state.npu.cores)
    ]
    key = layout, *(stream.tobytes() for stream in streams)
    if key not in state.weights:
        state.weights[key] = _unpack(layout, streams)
    return state.weights[key]


def _unpack(layout: Layout, streams: list[Array]) -> Array:
    check_size(shape := (layout.outputs, *layout.taps, layout.inputs))
    kernels = len(layout.sub_kernels(0)) * len(layout.sub_kernels(1))
    if _parts(layout.outputs, layout.block_depth) * _parts(layout.inputs, 32) * kernels > _MOST_PIECES:
        raise ModelError(f"its weights come in more than {_MOST_PIECES:,} blocks, which is the emulator's limit")
    order = _u85_pieces if layout.npu.is_u85 else _u55_pieces
    pieces = [list(order(layout, core)) for core in range(layout.npu.cores)]
    counts = [sum(math.prod(piece.shape) for piece in own) for own in pieces]
    check_size([sum(counts) // 2])
    if layout.is_fast:
        decoded = _split_fast(layout, decode_fast(streams[0], sum(counts)))
    else:
        decoded = [decode_standard(stream, count) for stream, count in zip(streams, counts, strict=True)]
    weights = np.zeros(shape, np.int16)
    for own, values in zip(pieces, decoded, strict=True):
        start = 0
        for piece in own:
            stop = start + math.prod(piece.shape)
            _place(piece, values[start:stop], weights)
            start = stop
    return weights


def _place(piece: Piece, values: Array, weights: Array) -> None:
    turned = values.reshape(piece.shape).transpose(piece.axes)
    block = turned.reshape(turned.shape[0] * turned.shape[1], turned.shape[2], -1)
    real = block[: len(piece.outputs), piece.real_taps, : len(piece.inputs)]
    weights[piece.outputs[:, None], piece.rows, piece.columns, piece.inputs.start : piece.inputs.stop] = real


def _parts(count: int, size: int) -> int:
    return -(-count // size)


def _u55_pieces(layout: Layout, core: int) -> Iterator[Piece]:
    """Two cores take the outputs alternately, each with half of a block."""
    cores, group = layout.npu.cores, layout.group_depth
    own = np.arange(core, layout.outputs, cores)
    block_depth = max(1, _parts(layout.block_depth - core, cores))
    input_depth = 16 if layout.is_part_kernel or layout.has_wide_input else 32
    multiple = 4 if layout.is_depthwise else 1 if not layout.is_part_kernel else 2 if layout.has_wide_input else 4
    kernels = [np.array(list(product(*pair))).T for pair in product(layout.sub_kernels(0), layout.sub_kernels(1))]
    for first, inputs, (rows, columns) in product(
        range(0, len(own), block_depth), layout.input_blocks(input_depth), kernels
    ):
        outputs = own[first : first + block_depth]
        groups, taps = _parts(len(outputs), group), _parts(len(rows), multiple) * multiple
        if layout.is_part_kernel:
            shape, axes = (_parts(len(inputs), 8), groups, taps, group, 8), (1, 3, 2, 0, 4)
        else:
            eights, width = (1, 1) if layout.is_depthwise else (input_depth // 8, 8)
            shape, axes = (groups, taps, eights, group, width), (0, 3, 1, 2, 4)
        yield Piece(shape, axes, outputs, np.arange(len(rows)), rows, columns, inputs)


def _u85_input_depths(layout: Layout) -> tuple[int, int, int]:
    """The inputs in a block, in a pass over the taps, and side by side."""
    if layout.is_depthwise:
        return 1, 1, 1
    side_by_side = 16 if layout.is_sparse else 8
    if layout.is_part_kernel:
        return 16, 8 if layout.has_wide_input and not layout.is_sparse else 16, side_by_side
    if layout.is_sparse:
        depth = 64 if layout.has_wide_input else 128
    else:
        depth = 32 if layout.npu.macs <= 256 and layout.group_depth == 16 else 64
    return depth, depth, side_by_side


def _u85_tap_rounds(layout: Layout) -> tuple[int, int]:
    """Taps come in rounds of so many, each followed by so many that are idle."""
    if layout.is_depthwise:
        macs = layout.npu.macs
        return 10, 0 if macs <= 256 and not layout.has_wide_input else 2 if macs <= 512 else 6
    return (1 if not layout.is_part_kernel else 10 if layout.has_wide_input or layout.is_sparse else 5), 0


def _snake(layout: Layout, rows: range, columns: range) -> Array:
    """The taps of a sub-kernel go to and fro, and unless depth comes first, one phase of the stride at a time."""
    down, across = layout.strides if layout.is_depthwise or layout.is_part_kernel else (1, 1)
    taps = [
        (row, column)
        for y, x in product(range(down), range(across))
        for number, row in enumerate(rows[y::down])
        for column in columns[x::across][:: -1 if number % 2 else 1]
    ]
    return np.array(taps).T


def _u85_pieces(layout: Layout, core: int) -> Iterator[Piece]:
    cores, group = layout.npu.cores, layout.group_depth
    (input_depth, pass_depth, side_by_side), (busy, idle) = _u85_input_depths(layout), _u85_tap_rounds(layout)
    kernels = [_snake(layout, rows, columns) for columns, rows in product(layout.sub_kernels(1), layout.sub_kernels(0))]
    blocks = layout.input_blocks(input_depth)
    for number, first in enumerate(range(0, layout.outputs, layout.block_depth)):
        block = np.arange(min(layout.block_depth, layout.outputs - first))
        outputs, groups = first + block[block // _DEALT % cores == core], _parts(len(block), group)
        for inputs, (rows, columns) in product(blocks[:: -1 if number % 2 else 1], kernels):
            real, taps = np.arange(len(rows)), _parts(len(rows), busy) * (busy + idle)
            passes, steps = _parts(len(inputs), pass_depth), pass_depth // side_by_side
            shape = passes, groups, taps, steps, group // cores, side_by_side
            yield Piece(shape, (1, 4, 2, 0, 3, 5), outputs, real + real // busy * idle, rows, columns, inputs)


def _split_fast(layout: Layout, values: Array) -> list[Array]:
    """The one fast stream serves the cores in turn, a round of taps each."""
    cores = layout.npu.cores
    turn = layout.group_depth // cores * _u85_input_depths(layout)[1] * sum(_u85_tap_rounds(layout))
    return list(values.reshape(-1, cores, turn).transpose(1, 0, 2).reshape(cores, -1))
