"""Max and average pools over up to three axes. Windows are cut to the input, so padding is never read."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Literal, NamedTuple

from snugnet.codegen.kernel import Frame, Kernel, Launch, Numbers
from snugnet.codegen.kernels.epilogue import Output
from snugnet.codegen.kernels.scaling import nearest
from snugnet.codegen.kernels.staging import AXES, Extent, RowSweep, Window, is_planar, restored
from snugnet.codegen.language import F32, I32, I64, Expr, Type

_UNROLLED_CELLS = 25
Visit = Callable[[Expr], Iterator[Expr]]
"""Gives the address of one channel in each cell of a window."""


class Average(NamedTuple):
    """A window's mean from its sum. Numbers: `input_zero_point` and, for `float`, `input_scale` and `output_scale`.

    The integer methods round the mean of the model's own values, which are the stored ones less `input_offset`,
    away from zero. `quick` divides in float32, which is exact for up to 2^15 cells of 8 bits.
    """

    method: Literal["float", "integer", "quick"]

    def steps(self, k: Frame, total: Expr, inside: Expr, counted: Expr) -> Expr:
        inside, counted = inside.to(total.type), counted.max(1).to(total.type)
        zero_point, offset = (k.integer(name).to(total.type) for name in ("input_zero_point", "input_offset"))
        if self.method == "float":
            factor = k.real("input_scale") / (k.real("output_scale") * counted.to(F32))
            return nearest(k, (total - inside * zero_point).to(F32) * factor, careful=True)
        total = total + ((counted - inside) * zero_point - counted * offset)
        total = total + (total < 0).select(-(counted >> 1), counted >> 1)
        return (total.to(F32) / counted.to(F32) if self.method == "quick" else total / counted).to(I32)


class _Reach(NamedTuple):
    """A window along one axis: its first cell in the input, its taps there, and those with the padding's."""

    first: Expr
    inside: Expr
    counted: Expr


@dataclass(frozen=True)
class Pool(Kernel):
    """Pointers: `input`, `output`. It takes the maximum unless it has an `average`."""

    source: Type
    output: Output
    channels: int
    window: Window
    count_pads: bool
    average: Average | None
    total: Type = I32

    @property
    def name(self) -> str:
        return "average_pool" if self.average else "max_pool"

    def launch(self, extent: Extent, after: Sequence[int]) -> Launch:
        numbers = {**extent.numbers(), **{f"after_{axis}": pad for axis, pad in zip(AXES, after, strict=True)}}
        return Launch(numbers, extent.batch * extent.output[0] * extent.output[1])

    def leads(self, numbers: Numbers, items: int) -> dict[str, int]:
        if not is_planar(numbers):
            return {}
        read, written = (self.channels * kind.size for kind in (self.source, self.output.type))
        sweep = RowSweep(items // numbers["output_height"], 1, self.window.strides[1], 0, read, written)
        return {"input": sweep.lead(numbers)}

    def emit(self, k: Frame) -> None:
        taps = self.window.kernel
        unrolls = math.prod(taps) <= _UNROLLED_CELLS and not k.isa.scarce_memory
        with k.loop(k.first, k.last) as row:
            plane, y = divmod(row, k.size("output_height"))
            image, z = divmod(plane, k.size("output_depth"))
            outer = [self._reach(k, 0, z), self._reach(k, 1, y)]
            whole = outer[0].inside.equals(taps[0]) & outer[1].inside.equals(taps[1])
            with k.loop(0, k.size("output_width")) as x:
                pixel = row * k.size("output_width") + x
                target = k.pointer("output") + pixel * (self.channels * self.output.type.size)
                if not unrolls:
                    self._pixel(k, image, [*outer, self._reach(k, 2, x)], target, whole=False)
                    return
                left = x * self.window.strides[2] - k.size("before_width")
                with k.branch(whole & (left >= 0) & (left + self.window.span(2) <= k.size("width"))) as (inner, edge):
                    with inner:
                        reaches = zip((outer[0].first, outer[1].first, left), map(k.index, taps), strict=True)
                        self._pixel(k, image, [_Reach(first, n, n) for first, n in reaches], target, whole=True)
                    with edge:
                        self._pixel(k, image, [*outer, self._reach(k, 2, x)], target, whole=False)

    def _reach(self, k: Frame, axis: int, place: Expr) -> _Reach:
        name, gap = AXES[axis], self.window.dilations[axis]
        start = place * self.window.strides[axis] - k.size(f"before_{name}")

        def taps_before(cell: Expr | int) -> Expr:
            return (((k.index(cell) - start).max(0) + (gap - 1)) // gap).min(self.window.kernel[axis])

        inside = taps_before(k.size(name)) - taps_before(0)
        counted = taps_before(k.size(name) + k.size(f"after_{name}")) if self.count_pads else inside
        return _Reach(start + taps_before(0) * gap, inside, counted)

    def _pixel(self, k: Frame, image: Expr, reaches: list[_Reach], target: Expr, whole: bool) -> None:
        inside = reaches[0].inside * reaches[1].inside * reaches[2].inside
        counted = reaches[0].counted * reaches[1].counted * reaches[2].counted
        corner = image
        for reach, axis in zip(reaches, AXES, strict=True):
            corner = corner * k.size(axis) + reach.first
        pixel_bytes = self.channels * self.source.size
        pitches = [
            k.size("height") * k.size("width") * pixel_bytes,
            k.size("width") * pixel_bytes,
            k.index(pixel_bytes),
        ]

        def cells(first: Expr) -> Iterator[Expr]:
            address = k.pointer("input") + corner * pixel_bytes + first * self.source.size
            return self._cells(k, address, None if whole else reaches, pitches)

        self._combine(k, cells, target, inside, counted)

    def _combine(self, k: Frame, cells: Visit, target: Expr, inside: Expr, counted: Expr) -> None:
        def channels(first: Expr, count: int) -> None:
            lanes = k.isa.lanes if self.average else count
            widths = [min(lanes, count - offset) for offset in range(0, count, lanes)]
            least = k.constant(self.source, self.source.limits[0])
            if self.count_pads:
                least = (counted > inside).select(k.integer("input_zero_point").to(self.source), least)
            totals = [
                k.variable(k.constant(self.total.times(n), 0) if self.average else least.splat(n)) for n in widths
            ]
            for cell in cells(first):
                for number, (total, width) in enumerate(zip(totals, widths, strict=True)):
                    value = (cell + number * lanes * self.source.size).load(self.source.times(width))
                    total.set(total.get() + value.to(self.total) if self.average else total.get().max(value))
            if self.average:
                stored = self.output.narrow(k, [self.average.steps(k, t.get(), inside, counted) for t in totals])
            else:
                stored = self.output.bounded(k, restored(totals[0].get(), self.output.type))
            (target + first * self.output.type.size).store(stored)

        k.cover(self.channels, 4 * k.isa.lanes if self.average else k.vector_lanes(self.source), channels)

    def _cells(self, k: Frame, corner: Expr, reaches: list[_Reach] | None, pitches: list[Expr]) -> Iterator[Expr]:
        """The addresses of a window's cells: in loops, or without `reaches` of a whole window one by one."""
        steps = [pitch * gap for pitch, gap in zip(pitches, self.window.dilations, strict=True)]
        if reaches is None:
            for taps in itertools.product(*map(range, self.window.kernel)):
                yield sum((step * tap for step, tap in zip(steps, taps, strict=True) if tap), corner)
            return
        with ExitStack() as loops:
            for reach, step in zip(reaches, steps, strict=True):
                corner = corner + loops.enter_context(k.loop(0, reach.inside)) * step
            yield corner


def sum_type(source: Type, cells: int) -> Type:
    """A type that holds the sum of so many values, with room to centre and to round it."""
    return I32 if cells << source.bits < 2**29 else I64
