"""The windows of a convolution over two axes, and how one is gathered into a run."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from snugnet.codegen.kernel import Frame, Numbers
from snugnet.codegen.kernels.micro.copying import copy, copy_some, fill, fill_unit, word_of
from snugnet.codegen.kernels.micro.cores import Core
from snugnet.codegen.kernels.micro.memory import turns
from snugnet.codegen.kernels.staging import Window
from snugnet.codegen.language import Expr, Type
from snugnet.ir import Array

_UNROLLED_LOADS = 18


class Windows(NamedTuple):
    """Numbers: `height`, and `before`, the rows of padding above. Pixels of `channels` lie `pitch` elements apart.

    `left` is the padding before each row. Unless `padded`, every window lies inside the input.
    """

    window: Window
    source: Type
    channels: int
    pitch: int
    width: int
    output_width: int
    left: int
    padded: bool
    alignment: int = 1
    """Of every pixel, in the input and in a gathered window."""

    @property
    def pixel_bytes(self) -> int:
        return self.pitch * self.source.size

    @property
    def row_bytes(self) -> int:
        return self.width * self.pixel_bytes

    @property
    def _is_dense(self) -> bool:
        """Whether the taps of a row make one run."""
        return self.window.kernel[2] == 1 or (self.window.dilations[2] == 1 and self.pitch == self.channels)

    def firsts(self, numbers: Numbers) -> Array:
        """For each output pixel, the offset of the first byte that it or a later one reads."""
        y, x = np.divmod(np.arange(numbers["pixels"]), self.output_width)
        rows = np.clip(y * self.window.strides[1] - numbers["before"], 0, numbers["height"])
        columns = np.clip(x * self.window.strides[2] - self.left, 0, self.width)
        return np.minimum.accumulate((rows * self.row_bytes + columns * self.pixel_bytes)[::-1])[::-1]

    def gather(self, k: Frame, core: Core, target: Expr, image: Expr, y: Expr, x: Expr, padding: Expr) -> None:
        """The window of an output pixel, in the type of `padding`. It takes a multiple of `fill_unit` bytes."""
        window, flip = self.window, padding.type != self.source
        top, left = y * window.strides[1] - k.size("before"), x * window.strides[2] - self.left
        corner = image + top * self.row_bytes + left * self.pixel_bytes
        if not self.padded:
            self._whole(core, target, corner, flip)
            return
        fits = (top >= 0) & (top + window.span(1) <= k.size("height"))
        with k.branch(fits & (left >= 0) & (left <= self.width - window.span(2))) as (inner, edge):
            with inner:
                self._whole(core, target, corner, flip)
            with edge:
                size = window.kernel[1] * window.kernel[2] * self.channels * self.source.size
                fill(core, target, word_of(padding), size + -size % fill_unit(core))
                self._clipped(k, core, target, corner, top, left, flip)

    def _whole(self, core: Core, target: Expr, corner: Expr, flip: bool) -> None:
        (_, rows, columns), _, (_, row_gap, column_gap) = self.window
        runs = 1 if self._is_dense else columns
        run = columns // runs * self.channels * self.source.size
        together = max(1, _UNROLLED_LOADS * core.unit // (runs * max(run, core.unit)))
        for row in turns(rows, together, (target, runs * run), (corner.opaque(), row_gap * self.row_bytes)):
            for to, source in turns(runs, 2, (row[0], run), (row[1], column_gap * self.pixel_bytes)):
                copy(core, to, source, run, self.alignment, flip)

    def _clipped(self, k: Frame, core: Core, target: Expr, corner: Expr, top: Expr, left: Expr, flip: bool) -> None:
        (_, rows, columns), _, (_, row_gap, column_gap) = self.window
        size = self.channels * self.source.size

        def inside(first: Expr, gap: int, taps: int, length: Expr) -> tuple[Expr, Expr]:
            start, stop = ((((cell - first).max(0) + (gap - 1)) // gap).min(taps) for cell in (k.index(0), length))
            return start, stop

        start, stop = inside(left, column_gap, columns, k.index(self.width))
        with k.loop(*inside(top, row_gap, rows, k.size("height"))) as row:
            to, source = target + row * (columns * size), corner + row * (row_gap * self.row_bytes)
            if self._is_dense and size < 4 * core.lanes:
                copy_some(core, to + start * size, source + start * size, (stop - start) * size, self.source, flip)
            else:
                with k.loop(start, stop) as tap:
                    cell = source + tap * (column_gap * self.pixel_bytes)
                    copy(core, to + tap * size, cell, size, self.alignment, flip)
