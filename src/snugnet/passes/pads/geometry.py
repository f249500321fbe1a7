"""Which cells a sliding window reads."""

from __future__ import annotations

from dataclasses import dataclass, replace

from snugnet.ir import Dim, Pads, Shape
from snugnet.ir.ops import Pool, Windowed
from snugnet.ir.ops.window import same_pads
from snugnet.passes.pads.border import NO_CELLS, Obstacle


@dataclass(frozen=True)
class Sweep:
    """A window's course along one axis. Where `size` is not a number, each answer holds for every size."""

    size: Dim
    taps: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def reached(self) -> tuple[int, int]:
        """The padding that some window reads."""
        if not isinstance(self.size, int):
            return self.before, self.after
        last_cell = (self._windows(self.size) - 1) * self.stride + self.span - self.before
        return self.before, max(last_cell - self.size, 0)

    @property
    def is_valid(self) -> bool:
        """Whether it reads the same cells as with no padding."""
        return self.reached == NO_CELLS

    @property
    def is_same(self) -> bool:
        """Whether it reads the same cells as with TFLite's SAME."""
        # SAME's padding is widest where a size is 1 more than a multiple of the stride, and narrowest at a multiple.
        sizes = [self.size] if isinstance(self.size, int) else [1, self.stride]
        return all(
            self._windows(size) == -(-size // self.stride) and self.before == same_pads(size, self.span, self.stride)[0]
            for size in sizes
        )

    @property
    def always_meets_input(self) -> bool:
        """Whether no window lies wholly in the padding, or straddles the input."""
        wide_enough = self.dilation == 1 or (isinstance(self.size, int) and self.size >= self.dilation)
        return self.is_valid or (wide_enough and max(self.reached) < self.span)

    def growth_to_same(self) -> tuple[int, int] | None:
        """The fewest zero taps, before and after, that make it SAME. They never double the kernel."""
        for extra in range(self.taps):
            span = self.span + extra * self.dilation
            before = same_pads(self.size if isinstance(self.size, int) else 1, span, self.stride)[0]
            first, misfit = divmod(before - self.before, self.dilation)
            grown = replace(
                self, taps=self.taps + extra, before=before, after=self.after + (extra - first) * self.dilation
            )
            if 0 <= first <= extra and not misfit and grown.is_same:
                return first, extra - first
        return None

    def _windows(self, size: int) -> int:
        return (size + self.before + self.after - self.span) // self.stride + 1


def sweeps(op: Windowed, shape: Shape | None, pads: Pads) -> list[Sweep]:
    """The course of `op` over an input of this shape, if it had these pads."""
    sizes = (None,) * len(pads) if shape is None else op.split(shape)[1]
    columns = zip(sizes, op.kernel, op.strides, op.dilations, pads, strict=True)
    return [Sweep(size, taps, stride, dilation, *pair) for size, taps, stride, dilation, pair in columns]


def own_pads(op: Windowed) -> Pads:
    """Explicit pads that give `op` the windows that it has, without the help of SAME or of `ceil_mode`."""
    shape = op.input.type.open_shape
    pads = op.pads_for(shape)
    if pads is None:
        raise Obstacle(f"the SAME padding of {op.label} depends on a size that can change")
    if not isinstance(op, Pool) or not op.ceil_mode:
        return pads
    result = []
    courses = sweeps(op, shape, pads)
    for sweep, count in zip(courses, op.output_sizes([sweep.size for sweep in courses], ceil_mode=True), strict=True):
        if not isinstance(sweep.size, int) or not isinstance(count, int):
            raise Obstacle(f"{op.label} rounds up a size that can change")
        after = max((count - 1) * sweep.stride + sweep.span - sweep.before - sweep.size, 0)
        if op.count_pads and after > sweep.after:
            raise Obstacle(f"{op.label} rounds its size up, so its last window counts only part of its padding")
        result.append((sweep.before, after))
    return tuple(result)
