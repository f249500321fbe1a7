"""Dense layers whose pixels lie evenly spaced in memory: 1×1 convolutions and fully connected layers."""

from __future__ import annotations

from dataclasses import dataclass

from snugnet.codegen.isa import Isa
from snugnet.codegen.kernel import Frame, Kernel, Launch, ceil_div, even_share, round_up
from snugnet.codegen.kernels.gemm import Gemm, Strip
from snugnet.codegen.kernels.staging import Stager
from snugnet.codegen.language import Expr


@dataclass(frozen=True)
class Pointwise(Kernel):
    """Pointer: `input`, which is read in place unless its type or its length needs a stage."""

    gemm: Gemm
    stager: Stager
    output_pitch: int

    @property
    def staged(self) -> bool:
        return self.stager.source != self.stager.target or self.gemm.run % self.gemm.dot.group > 0

    def launch(self, isa: Isa, pixels: int, threads: int) -> Launch:
        gemm, pixel_bytes = self.gemm, self.stager.pixel_bytes
        parts = gemm.parts(threads, pixels * pixel_bytes)
        strip = even_share(
            pixels, strip_pixels(isa, gemm, pixel_bytes), threads // parts, isa.tile(gemm.dot, gemm.width)
        )
        strips = ceil_div(pixels, strip)
        sums = round_up(4 * strip, 64) * gemm.row_sums
        numbers = {"pixels": pixels, "strip": strip, "stage": sums, **gemm.numbers(isa, strips, strip, parts)}
        return Launch(numbers, strips * parts, sums + (min(strip, pixels) * pixel_bytes + 4) * self.staged)

    def emit(self, k: Frame) -> None:
        stager = self.stager
        output_pitch = self.output_pitch * self.gemm.epilogue.output.type.size

        def prepare(index: Expr) -> Strip:
            first = index * k.size("strip")
            count = (k.size("pixels") - first).min(k.size("strip"))
            pitch = stager.pitch * stager.source.size
            start = k.pointer("input") + first * pitch
            if self.staged:
                stager.copy(k, k.scratch + k.size("stage"), start, count)
                start, pitch = k.scratch + k.size("stage"), stager.pixel_bytes

            def locate(pixel: Expr, offset: int) -> tuple[Expr, Expr]:
                return start + pixel * pitch + offset * pitch, (first + pixel) * output_pitch + offset * output_pitch

            return Strip(count, locate, sums=k.scratch)

        self.gemm.emit(k, prepare, self.gemm.run * stager.target.size)


def strip_pixels(isa: Isa, gemm: Gemm, input_bytes: int) -> int:
    """Light weights stay in the nearest cache beside a short strip. Heavy ones stream past a long strip, less often."""
    weights = gemm.groups * gemm.group_bytes
    if weights <= isa.cache_bytes // 2:
        return (isa.cache_bytes - weights) // (input_bytes + gemm.groups * gemm.filters)
    return min(3 * isa.cache_bytes, 4 * weights) // input_bytes
