"""The cycles of one NPU operation.

The NPU cuts an output into blocks that fit its buffers. The MAC array, the output unit and the memories work at the
same time, so the slowest sets the pace. The rates are those that Vela's own estimate assumes.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

import numpy as np

from snugnet.targets.ethos_u.hardware import Accelerator, Box, MemorySpeed

Unit = Literal["conv", "depthwise", "pool", "add", "elementwise", "transpose", "gather"]
_WINDOW_PART = 8
"""A larger kernel runs in parts of this height and width, each of which reads the input again."""
BRICK = 16
"""The channels that lie together in the NPU's own layout."""
SCALE_BYTES = 10
"""For each output channel: its bias, multiplier and shift."""


@dataclass(frozen=True)
class Access:
    """A feature map, as an operation reads or writes it. Without `bricks` it is plain channels-last."""

    box: Box
    memory: MemorySpeed
    bricks: bool
    itemsize: int = 1

    @property
    def stored_depth(self) -> int:
        return round_up(self.box[2], BRICK) if self.bricks else self.box[2]

    def traffic(self, block: Box, elements: float, writing: bool = False) -> float:
        """The bytes' worth of bus time to move these elements in such blocks: a short burst takes as long as any."""
        _, width, depth = block
        if self.bricks:
            run = BRICK * width
        elif self.box[2] == depth and not (writing and depth > BRICK):
            run = width * depth
        else:
            run = min(depth, BRICK) if writing else depth
        return elements * self.itemsize * max(self.memory.burst / (run * self.itemsize), 1)


@dataclass(frozen=True)
class Operation:
    """One NPU operation, `count` times over."""

    unit: Unit
    source: Access
    result: Access
    kernel: tuple[int, int] = (1, 1)
    stride: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)
    weight_bytes: int = 0
    count: int = 1


@dataclass(frozen=True)
class Timing:
    """The cycles of the arithmetic, of the busiest memory, and of fetching the weights.

    Weights that serve several blocks are worth copying to SRAM ahead of time.
    """

    compute: float
    memory: float
    weights: float = 0
    reuses_weights: bool = False


def round_up(value: Any, unit: int) -> Any:
    return -(-value // unit) * unit


@lru_cache(maxsize=1 << 14)
def time_operation(operation: Operation, npu: Accelerator) -> Timing:
    """For one of the step's `count` operations."""
    source, result = operation.source, operation.result
    if operation.unit == "gather":
        return Timing(0, 3 * math.prod(result.box) * result.itemsize)
    if operation.unit in ("add", "elementwise"):
        return _time_elementwise(operation, npu)
    micro = _micro_block(operation, npu)
    read, made = _blocks(operation, npu, micro)
    if operation.unit == "transpose" and not npu.keeps_accumulators:
        written = result.traffic(made, math.prod(result.box), writing=True)
        return Timing(0, (source.traffic(read, math.prod(source.box)) + written) / npu.sram.bandwidth)

    near, block = _clipped(read, source.box), _clipped(made, result.box)
    tiles = math.prod(-(-size // part) for size, part in zip(result.box[:2], block, strict=False))
    slabs = -(-result.box[2] // block[2]) if operation.unit == "conv" else 1
    parts = math.prod(-(-size // _WINDOW_PART) for size in operation.kernel)
    fetched = source.traffic(read, near[0] * near[1] * source.stored_depth * parts * tiles * slabs)
    written = result.traffic(made, result.box[0] * result.box[1] * result.stored_depth, writing=True)
    busy = _memory_cycles(operation, fetched, written)

    lead = source.memory.read_latency + source.traffic(read, math.prod(near)) / source.memory.bandwidth
    tail = result.memory.write_latency + result.traffic(made, math.prod(block), writing=True) / result.memory.bandwidth
    count = _micro_count(result.box, micro) / _micro_count(block, micro)
    macs = _block_cycles(operation, npu, micro, near, block)
    output = (
        npu.output_cycles * math.prod(block) * (0.5 if operation.unit == "pool" and operation.kernel != (1, 1) else 1)
    )
    issue = ((abs(lead - tail) if count > 1 else 0) + macs + output) / 4
    macs, output = max(macs, issue), max(output, issue)
    compute = lead + max(macs, output) * count + min(macs, output) + tail
    if not operation.weight_bytes:
        return Timing(compute, busy)
    scales = SCALE_BYTES * result.box[2]
    busy = max(busy, tiles * round_up(scales, 160) / min(npu.external.bandwidth, npu.external.scale_rate))
    transfer = (operation.weight_bytes + scales) / min(npu.external.bandwidth, npu.external.read_rate)
    return Timing(compute, busy, transfer + npu.external.read_latency, tiles > 1)


def _time_elementwise(operation: Operation, npu: Accelerator) -> Timing:
    result = operation.result
    elements = result.box[0] * result.box[1] * result.stored_depth
    block = (1, min(result.box[1], 16), round_up(min(result.box[2], 128), 8))
    fetched = operation.source.traffic(block, elements) * (2 if operation.unit == "add" else 1)
    rate = npu.add_cycles if operation.unit == "add" else npu.output_cycles
    return Timing(rate * elements, _memory_cycles(operation, fetched, result.traffic(block, elements, writing=True)))


def _memory_cycles(operation: Operation, fetched: float, written: float) -> float:
    source, result = operation.source.memory, operation.result.memory
    shared = (fetched + written) / source.bandwidth if source is result else 0
    return max(shared, fetched / min(source.bandwidth, source.read_rate), written / result.bandwidth)


def _clipped(block: Box, box: Box) -> Box:
    return min(block[0], box[0]), min(block[1], box[1]), min(block[2], box[2])


def _micro_count(box: Box, micro: Box) -> int:
    return math.prod(-(-size // part) for size, part in zip(box, micro, strict=True))


def _micro_block(operation: Operation, npu: Accelerator) -> Box:
    """The one that wastes the fewest lanes."""
    choices = npu.micro_blocks if operation.unit == "conv" else npu.lanes
    if operation.unit == "conv" and choices == ((2, 2, 8),) and operation.result.box[0] == operation.kernel[0] == 1:
        return (1, 4, 8) if operation.result.box[1] % 2 == 0 else choices[0]
    return min(choices, key=lambda micro: _micro_count(operation.result.box, micro) * math.prod(micro))


def _input_depth(operation: Operation, npu: Accelerator) -> tuple[int, bool]:
    """The channels that a convolution reads at once, and whether it fills the MAC array with taps, not channels."""
    depth, taps = operation.source.box[2], math.prod(operation.kernel)
    if npu.keeps_accumulators:
        by_taps = round_up(depth, 16) * (taps // 5 * 5 + max(taps % 5, 2)) <= round_up(depth, 64) * taps
        return (16 if by_taps else 64), by_taps
    by_taps = depth <= 8 or round_up(depth, 8) * round_up(taps, 4) <= round_up(depth, 32) * taps
    return round_up(min(depth, 16 if by_taps else 32), 8), by_taps


def _block_cycles(operation: Operation, npu: Accelerator, micro: Box, near: Box, block: Box) -> float:
    """The MAC array's cycles for one block."""
    positions, slabs = _micro_count((*block[:2], 1), micro), -(-block[2] // micro[2])
    heights, widths = (
        [min(size - at, _WINDOW_PART) for at in range(0, size, _WINDOW_PART)] for size in operation.kernel
    )
    parts = [height * width for height in heights for width in widths]
    cores = 1 if npu.keeps_accumulators else npu.cores
    if operation.unit in ("pool", "transpose"):
        return sum(max(taps, 4) for taps in parts) * positions * slabs * 4 * operation.source.itemsize / cores
    # The weight decoder needs this long for each micro block's weights, however few positions use them.
    decoding = 4 * micro[2] * cores / npu.cores
    beat = max(decoding, 4 * positions * operation.source.itemsize)
    if operation.unit == "depthwise":
        return sum(-(-taps // 4) for taps in parts) * beat * slabs / cores
    rounds = -(-operation.source.box[2] // near[2])
    if _input_depth(operation, npu)[1]:
        return sum(-(-taps // 4) for taps in parts) * beat * slabs * -(-near[2] // 8) * rounds / cores
    if npu.keeps_accumulators:
        beat = max(decoding, near[2] // 8 * positions * operation.source.itemsize)
    return sum(parts) * beat * slabs * rounds / cores


def _blocks(operation: Operation, npu: Accelerator, micro: Box) -> tuple[Box, Box]:
    """The input block and the output block that fit the buffers with the least fetching."""
    box = operation.source.box if operation.unit == "transpose" else operation.result.box
    most = (64, 128, 512) if npu.keeps_accumulators else (32, 64, 128)
    top = [round_up(min(size, limit), unit) for size, limit, unit in zip(box, most, micro, strict=True)]
    top[2] = round_up(top[2], BRICK) if npu.keeps_accumulators else top[2]
    height, width, depth = np.ix_(
        range(micro[0], top[0] + 1, micro[0]),
        range(micro[1], top[1] + 1, micro[1]),
        [*range(BRICK, top[2], BRICK), top[2]],
    )
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(operation.kernel, operation.dilation, strict=True)]
    rows, columns = (
        round_up((size - 1) * stride + min(span, _WINDOW_PART), unit)
        for size, stride, span, unit in zip((height, width), operation.stride, spans, micro, strict=False)
    )
    channels = np.full_like(depth, _input_depth(operation, npu)[0]) if operation.unit == "conv" else depth
    inputs, sums = 2 * rows * columns * channels * operation.source.itemsize, 8 * height * width * depth
    if npu.accumulator_bytes is None:
        fits = round_up(inputs, npu.bank_bytes) + round_up(sums, 2 * npu.bank_bytes) <= npu.buffer_bytes
    else:
        copies = 1 if operation.unit == "conv" else 2
        fits = (inputs <= copies * npu.buffer_bytes) & (sums <= copies * npu.accumulator_bytes)

    repeats = math.prod(-(-span // _WINDOW_PART) for span in spans)
    fetched = rows * columns * repeats * (box[0] / height) * (box[1] / width) * np.ones(depth.shape)
    tiles = -(-box[0] // height) * -(-box[1] // width)
    if operation.unit == "conv":
        fetched = fetched * -(-box[2] // depth) + math.prod(operation.kernel) * box[2] * tiles
    elif operation.unit == "depthwise":
        fetched = fetched + math.prod(operation.kernel) * tiles
    fetched = np.where(math.prod(operation.source.box) < 2 * rows * columns * channels, fetched / 2, fetched)
    y, x, z = np.unravel_index(np.argmin(np.where(fits, fetched, np.inf)), fetched.shape)
    read = int(rows[y, 0, 0]), int(columns[0, x, 0]), int(channels[0, 0, z])
    return read, (int(height[y, 0, 0]), int(width[0, x, 0]), int(depth[0, 0, z]))
