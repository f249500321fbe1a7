"""Handing a command stream to Arm's Ethos-U core driver, and moving tensors in and out of its scratch."""

from __future__ import annotations

from dataclasses import dataclass

from snugnet.codegen.kernel import Frame, Kernel
from snugnet.codegen.language import I32, POINTER, U8, U64, Expr

CACHE_LINE = 32
"""The driver has whole regions cleaned and invalidated, so none may share a line with other data. It needs 16."""


def _line_aligned(k: Frame, name: str) -> Expr:
    """The arena places a block more finely than that, so the block has a line to spare."""
    return k.pointer(name) + (-_address(k, k.pointer(name)) & CACHE_LINE - 1)


def _address(k: Frame, pointer: Expr) -> Expr:
    return k.emit(k.word, f"ptrtoint {pointer} to {k.word.llvm}")


@dataclass(frozen=True)
class Transfer(Kernel):
    """Copies `count` bytes between a tensor and an `offset` in the NPU's block. It `flips` their signedness."""

    to_npu: bool
    flips: bool

    def emit(self, k: Frame) -> None:
        ends = k.pointer("tensor"), _line_aligned(k, "block") + k.size("offset")
        source, target = ends if self.to_npu else ends[::-1]

        def copy(start: Expr, count: int) -> None:
            (target + start).store((source + start).load(U8.times(count)) ^ 0x80 * self.flips)

        k.sweep(k.size("count"), k.vector_lanes(U8), copy)


@dataclass(frozen=True)
class Invoke(Kernel):
    """The regions are the constants, the scratch at the block's start, and with `has_fast_scratch` the block's rest."""

    has_fast_scratch: bool

    def emit(self, k: Frame) -> None:
        scratch = _line_aligned(k, "block")
        regions = [(k.pointer("constants"), "constants_bytes"), (scratch, "scratch_bytes")]
        if self.has_fast_scratch:
            regions.append((scratch + k.size("scratch_bytes"), "fast_bytes"))
        # The driver may write the address of the board's own fast memory into this array.
        bases, sizes = k.stack(U64.times(len(regions))), k.stack(k.word.times(len(regions)))
        for number, (start, size) in enumerate(regions):
            (bases + number * U64.size).store(k.emit(U64, f"ptrtoint {start} to i64"))
            (sizes + number * k.word.size).store(k.size(size))
        driver, status = k.call("ethosu_reserve_driver", POINTER), k.variable(k.constant(I32, -1))
        with k.when(~_address(k, driver).equals(0)):
            payload = k.pointer("payload"), k.integer("payload_bytes")
            listed = bases, sizes, k.constant(I32, len(regions))
            status.set(k.call("ethosu_invoke_v3", I32, driver, *payload, *listed, Expr(k, POINTER, "null")))
            k.run("ethosu_release_driver", driver)
        with k.when(~status.get().equals(0)):
            k.pointer("fault").store(k.integer("fault_code"))
