"""A pointwise layer and the depthwise layer after it, as one kernel.

The pointwise layer writes its rows straight into the depthwise ring. The wide tensor between the two, the largest of
an inverted residual block, then never leaves the nearest cache and takes no room in the arena.
"""

from __future__ import annotations

from dataclasses import dataclass

from snugnet.codegen.kernel import Frame
from snugnet.codegen.kernels.depthwise import Depthwise
from snugnet.codegen.kernels.gemm import Gemm
from snugnet.codegen.kernels.tiles import Strip, Tiles
from snugnet.codegen.language import Expr

PREFIX = "expansion_"


@dataclass(frozen=True)
class ExpandedDepthwise(Depthwise):
    """The stager's pitch is that of the pointwise layer's input. The arguments of `gemm` start with `PREFIX`."""

    gemm: Gemm

    @property
    def name(self) -> str:
        return "pointwise_depthwise"

    def _bring(self, k: Frame, stage: Expr, source: Expr, count: Expr, step: int) -> None:
        spacing, pitch = self.stager.pitch * step, self.stager.pixel_bytes
        strip = Strip(
            count,
            lambda pixel, offset: source + pixel * spacing + offset * spacing,
            lambda pixel, offset: pixel * pitch + offset * pitch,
            k.scratch,
            spacing=spacing,
            adjacent=True,
        )
        with k.scope(PREFIX, output=stage):
            self.gemm.each_block(k, 0, self.gemm.blocks, lambda block: Tiles(k, self.gemm, block).sweep(strip), 0)
