"""Bringing a few rows of the input into scratch, padded and in the type that the dot product reads.

This takes the place of an indirection table: in the stage every window has the same shape, so the inner loops
need neither borders nor a pointer for each tap.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from snugnet.codegen.kernel import Frame, Numbers
from snugnet.codegen.language import Expr, Index, Type


class Window(NamedTuple):
    """Each entry has the depth, the height and the width."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]

    def span(self, axis: int) -> int:
        return (self.kernel[axis] - 1) * self.dilations[axis] + 1

    def skip(self, axis: int) -> int:
        """With a single tap, the cells that the stride passes over are not staged at all."""
        return self.strides[axis] if self.kernel[axis] == 1 else 1

    def advance(self, axis: int) -> int:
        """The staged cells from one output to the next."""
        return self.strides[axis] // self.skip(axis)


class Extent(NamedTuple):
    """The sizes that a windowed kernel learns at run time, again as depth, height and width."""

    batch: int
    input: tuple[int, ...]
    output: tuple[int, ...]
    before: tuple[int, ...]

    def numbers(self) -> dict[str, int]:
        return dict(zip(_EXTENT_NAMES, (*self.input, *self.output, *self.before), strict=True))


class RowSweep(NamedTuple):
    """A kernel goes down each image in strips of `rows` output rows, `stride` input rows for each.

    A strip's first `staged` input rows are safe in scratch before any of it is written. `read` and `written` are the
    bytes from pixel to pixel.
    """

    batch: int
    rows: int
    stride: int
    staged: int
    read: int
    written: int

    def lead(self, numbers: Numbers) -> int:
        """The bytes by which the output must start before the input, so that no strip overwrites what is still read."""
        height, output_height, lead = numbers["height"], numbers["output_height"], 0
        for image in {0, self.batch - 1}:
            for top in range(0, output_height, self.rows):
                safe = image * height + min(max(top * self.stride - numbers["before_height"] + self.staged, 0), height)
                done = image * output_height + min(top + self.rows, output_height)
                lead = max(lead, done * numbers["output_width"] * self.written - safe * numbers["width"] * self.read)
        return lead


def is_planar(numbers: Numbers) -> bool:
    return numbers["depth"] == numbers["output_depth"] == 1


AXES = ("depth", "height", "width")
_EXTENT_NAMES = tuple(f"{prefix}{axis}" for prefix in ("", "output_", "before_") for axis in AXES)


def restored(value: Expr, target: Type) -> Expr:
    """The value in another type. Between signed and unsigned of one width, it moves by half the range."""
    flips = value.type.bits == target.bits and value.type.kind != target.kind
    return (value ^ 1 << target.bits - 1 if flips else value).to(target)


def restored_number(number: int, source: Type, target: Type) -> int:
    return number + (target.limits[0] - source.limits[0] if source.bits == target.bits else 0)


Bring = Callable[[Frame, Expr, Expr, Expr, int], None]
"""Takes what `Stager.copy` does."""


class Stager(NamedTuple):
    """Pixels of `channels` elements lie `pitch` apart in the input. In the stage each element stands `repeat` times."""

    source: Type
    target: Type
    channels: int
    pitch: int
    repeat: int = 1

    @property
    def pixel_bytes(self) -> int:
        return self.channels * self.repeat * self.target.size

    def row(
        self,
        k: Frame,
        stage: Expr,
        row: Expr,
        inside: Expr,
        first: Expr,
        count: Expr,
        step: int,
        bring: Bring | None = None,
    ) -> None:
        """Stage `count` pixels: every `step`th from column `first` of `row`, or only padding unless it is `inside`.

        They are copied, or made by `bring`. Up to one vector behind them is overwritten too.
        """
        left = inside.select((((-first).max(0) + (step - 1)) // step).min(count), count)
        right = (((k.size("width") - first).max(0) + (step - 1)) // step).clamp(left, count)
        self._fill(k, stage, left)
        source = row + (first + left * step) * (self.pitch * self.source.size)
        (bring or self.copy)(k, stage + left * self.pixel_bytes, source, right - left, step)
        self._fill(k, stage + right * self.pixel_bytes, count - right)

    def _fill(self, k: Frame, stage: Expr, count: Expr) -> None:
        padding = k.integer("padding").to(self.target).splat(k.vector_lanes(self.target))
        with k.loop(0, count * self.pixel_bytes, padding.type.size) as offset:
            (stage + offset).store(padding)

    def copy(self, k: Frame, stage: Expr, source: Expr, count: Expr, step: int = 1) -> None:
        lanes, pitch = k.vector_lanes(self.target), self.pitch * step

        def elements(stage: Expr, source: Expr, length: Index) -> None:
            def move(first: Expr, n: int) -> None:
                value = restored((source + first * self.source.size).load(self.source.times(n)), self.target)
                copies = value.shuffle([lane // self.repeat for lane in range(n * self.repeat)])
                (stage + first * (self.repeat * self.target.size)).store(copies)

            k.cover(length, max(1, lanes >> (self.repeat - 1).bit_length()), move)

        def thin_pixels(first: Expr, n: int) -> None:
            wide = (source + first * (pitch * self.source.size)).load(
                self.source.times((n - 1) * pitch + self.channels)
            )
            picks = [pixel * pitch + channel for pixel in range(n) for channel in range(self.channels)]
            (stage + first * self.pixel_bytes).store(restored(wide.shuffle(picks), self.target))

        if pitch == self.channels:
            elements(stage, source, count * self.channels)
        elif self.repeat == 1 and 2 * pitch <= lanes:
            k.cover(count, 1 << (2 * lanes // pitch).bit_length() - 1, thin_pixels)
        else:
            with k.loop(0, count) as pixel:
                elements(stage + pixel * self.pixel_bytes, source + pixel * (pitch * self.source.size), self.channels)
