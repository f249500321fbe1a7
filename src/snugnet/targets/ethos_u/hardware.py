"""The Ethos-U configurations, each in the system that Vela assumes by default."""

from __future__ import annotations

from dataclasses import dataclass, replace

Box = tuple[int, int, int]
"""A height, a width and a depth."""


@dataclass(frozen=True)
class MemorySpeed:
    """Bandwidth is in bytes a cycle, a burst in bytes, and latency in cycles.

    An Ethos-U85 has few requests in flight on each channel, so that latency caps it at `read_rate`, and the channel
    for scales at `scale_rate`.
    """

    bandwidth: float
    burst: int
    read_latency: int
    write_latency: int
    read_rate: float = float("inf")
    scale_rate: float = float("inf")


@dataclass(frozen=True)
class Accelerator:
    """The MAC array makes one of `micro_blocks` of outputs at a time, or for pools and depthwise layers one of `lanes`.

    `buffer_bytes` holds a block's inputs and accumulators, twice over. `output_cycles` is for each element that
    leaves the MAC array, and `add_cycles` for each of a sum. `cache_bytes` is the SRAM for feature maps, where the
    rest lie in `external` memory; None if all are in SRAM. One that `keeps_accumulators` between operations can
    run any stride tap by tap, and transposes its output on the way to memory.
    """

    micro_blocks: tuple[Box, ...]
    lanes: tuple[Box, ...]
    buffer_bytes: int
    output_cycles: float
    add_cycles: float
    sram: MemorySpeed
    external: MemorySpeed
    cache_bytes: int | None = None
    cores: int = 1
    accumulator_bytes: int | None = None
    """A buffer of their own, where the accumulators do not share `buffer_bytes`."""
    keeps_accumulators: bool = False
    bank_bytes: int = 1
    """The inputs get a whole number of these from a shared buffer, and the accumulators an even number."""


_FLASH = MemorySpeed(1, 128, 64, 0)
_CACHE_BYTES = 384 << 10


def _u55(block: Box, buffer_kib: int, bank_kib: int, rate: float) -> Accelerator:
    memories = MemorySpeed(8, 32, 32, 32), _FLASH
    return Accelerator((block,), (block,), buffer_kib << 10, rate, 3 * rate, *memories, bank_bytes=bank_kib << 10)


def _u65(cores: int) -> Accelerator:
    core = _u55((2, 2, 8), 44, 8, 0.25 / cores)
    sram, dram = MemorySpeed(16, 32, 32, 32), MemorySpeed(12, 128, 500, 250)
    return replace(core, sram=sram, external=dram, cache_bytes=_CACHE_BYTES, cores=cores)


def _u85(macs: int, blocks: tuple[Box, ...], lanes: tuple[Box, ...], inputs_kib: int, read_rate: float) -> Accelerator:
    memories = MemorySpeed(32, 64, 32, 32, 20.48, 6.4), MemorySpeed(12, 128, 500, 250, read_rate, 0.41)
    rate, cores = 64 / macs, min(max(macs // 256, 1), 4)
    return Accelerator(blocks, lanes, inputs_kib << 10, rate, rate, *memories, _CACHE_BYTES, cores, 64 * macs, True)


ACCELERATORS = {
    "ethos-u55-32": _u55((1, 1, 4), 14, 2, 2.0),
    "ethos-u55-64": _u55((1, 1, 8), 14, 2, 1.0),
    "ethos-u55-128": _u55((1, 2, 8), 20, 4, 0.5),
    "ethos-u55-256": _u55((2, 2, 8), 44, 8, 0.25),
    "ethos-u65-256": _u65(1),
    "ethos-u65-512": _u65(2),
    "ethos-u85-128": _u85(128, ((1, 2, 8),), ((1, 1, 16),), 8, 2.66),
    "ethos-u85-256": _u85(256, ((1, 4, 8), (2, 2, 8)), ((1, 2, 16),), 16, 3.28),
    "ethos-u85-512": _u85(512, ((2, 2, 16), (1, 4, 16)), ((2, 2, 16), (1, 4, 16)), 16, 4.9),
    "ethos-u85-1024": _u85(1024, ((2, 2, 32), (1, 4, 32), (2, 4, 16)), ((2, 4, 16),), 16, 6.55),
    "ethos-u85-2048": _u85(2048, ((2, 2, 64), (1, 4, 64), (4, 4, 16)), ((4, 4, 16),), 32, 6.55),
}


def is_u85(accelerator: str) -> bool:
    return accelerator.startswith("ethos-u85")
