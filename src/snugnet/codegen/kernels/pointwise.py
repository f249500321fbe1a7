"""Dense layers whose pixels lie evenly spaced in memory: 1×1 convolutions and fully connected layers."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from snugnet.codegen.isa import Isa
from snugnet.codegen.kernel import Frame, Kernel, Launch, Numbers, ceil_div, even_share, round_up
from snugnet.codegen.kernels.gemm import Gemm
from snugnet.codegen.kernels.staging import Stager
from snugnet.codegen.kernels.tiles import Strip, Tiles, sum_rows
from snugnet.codegen.language import Expr


@dataclass(frozen=True)
class Pointwise(Kernel):
    """Pointer: `input`, which is read in place unless its type or its length needs a stage."""

    gemm: Gemm
    stager: Stager
    output_pitch: int

    @cached_property
    def staged(self) -> bool:
        return self.gemm.needs_stage(self.stager)

    def launch(self, isa: Isa, pixels: int, threads: int) -> Launch:
        gemm, pixel_bytes, tile = self.gemm, self.stager.pixel_bytes, self.gemm.tile_pixels(isa)
        parts = gemm.parts(threads, pixels * pixel_bytes)
        strip = even_share(pixels, gemm.strip_pixels(isa, pixel_bytes), threads // parts, tile)
        strips = ceil_div(pixels, strip)
        sums = round_up(4 * strip, 64) if gemm.row_sums else 0
        numbers = {"pixels": pixels, "strip": strip, "stage": sums, **gemm.numbers(strips, strip // tile, parts)}
        return Launch(numbers, strips * parts, sums + (min(strip, pixels) * pixel_bytes + 16) * self.staged)

    def leads(self, numbers: Numbers, items: int) -> dict[str, int]:
        written, read = (
            self.output_pitch * self.gemm.epilogue.output.type.size,
            self.stager.pitch * self.stager.source.size,
        )
        pixels, strip = numbers["pixels"], numbers["strip"]
        lead = max(min(first + strip, pixels) * written - first * read for first in range(0, pixels, strip))
        return {"input": lead, "second": strip * written}

    def emit(self, k: Frame) -> None:
        gemm, stager = self.gemm, self.stager
        output_pitch = self.output_pitch * gemm.epilogue.output.type.size

        def strip_at(index: Expr) -> Strip:
            first = index * k.size("strip")
            count = (k.size("pixels") - first).min(k.size("strip"))
            pitch = stager.pitch * stager.source.size
            start = k.pointer("input") + first * pitch
            if self.staged:
                stager.copy(k, k.scratch + k.size("stage"), start, count)
                start, pitch = k.scratch + k.size("stage"), stager.pixel_bytes
            strip = Strip(
                count,
                lambda pixel, offset: start + pixel * pitch + offset * pitch,
                lambda pixel, offset: (first + pixel) * output_pitch + offset * output_pitch,
                k.scratch,
                spacing=pitch,
                adjacent=self.output_pitch == gemm.groups * gemm.filters,
            )
            return sum_rows(k, gemm, strip)

        gemm.emit(k, strip_at, lambda strip, block: Tiles(k, gemm, block).sweep(strip), gemm.run * stager.target.size)
