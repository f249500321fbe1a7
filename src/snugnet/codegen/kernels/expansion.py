"""A pointwise layer and the depthwise layer after it, as one kernel.

The pointwise layer writes its rows straight into the depthwise ring. The wide tensor between the two, the largest of
an inverted residual block, then never leaves the nearest cache and takes no room in the arena.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from snugnet.codegen.kernel import Frame, Launch, round_up
from snugnet.codegen.kernels.depthwise import Depthwise
from snugnet.codegen.kernels.gemm import Gemm
from snugnet.codegen.kernels.staging import Extent, Stager
from snugnet.codegen.kernels.tiles import Strip, Tiles, sum_rows
from snugnet.codegen.language import Expr

PREFIX = "expansion_"


@dataclass(frozen=True)
class ExpandedDepthwise(Depthwise):
    """The stager's pitch is that of the pointwise layer's input. The arguments of `gemm` start with `PREFIX`.

    Behind the ring, scratch holds the sums of a row's pixels, and then the row as `feeder` has staged it.
    """

    gemm: Gemm
    feeder: Stager

    @cached_property
    def _is_fed(self) -> bool:
        return self.gemm.needs_stage(self.feeder)

    @cached_property
    def _sums_offset(self) -> int:
        return self._ring_rows * len(self._phases) * self._phase_bytes

    @cached_property
    def _stage_offset(self) -> int:
        return self._sums_offset + round_up(4 * (self.columns + self._halo), 4 * self.dot.lanes) * self.gemm.row_sums

    def launch(self, extent: Extent, threads: int) -> Launch:
        stage = ((self.columns + self._halo) * self.feeder.pixel_bytes + 16) * self._is_fed
        return super().launch(extent, threads)._replace(scratch=self._stage_offset + stage)

    @property
    def name(self) -> str:
        return "pointwise_depthwise"

    def _bring(self, k: Frame, stage: Expr, source: Expr, count: Expr, step: int) -> None:
        spacing, pitch = self.stager.pitch * step, self.stager.pixel_bytes
        if self._is_fed:
            self.feeder.copy(k, k.scratch + self._stage_offset, source, count, step)
            source, spacing = k.scratch + self._stage_offset, self.feeder.pixel_bytes
        strip = Strip(
            count,
            lambda pixel, offset: source + pixel * spacing + offset * spacing,
            lambda pixel, offset: pixel * pitch + offset * pitch,
            k.scratch + self._sums_offset,
            spacing=spacing,
            adjacent=True,
        )
        with k.scope(PREFIX, output=stage):
            sum_rows(k, self.gemm, strip)
            self.gemm.each_block(k, 0, self.gemm.blocks, lambda block: Tiles(k, self.gemm, block).sweep(strip), 0)
