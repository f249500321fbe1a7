"""One formula over strided operands. With the formula `Copy` this is every slice, pad, concatenation and shuffle."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple

from snugnet.codegen.kernel import Frame, Kernel, Launch, Numbers, ceil_div
from snugnet.codegen.kernels.formulas import Copy, Formula
from snugnet.codegen.language import Expr, Index, Type

OPERANDS = ("first", "second", "third", "fourth", "fifth", "sixth")
_FEWEST_AXES = 3
_CHUNK = 256


class Walk(NamedTuple):
    """Outer axes with the strides of each tensor, the output last, and the run that remains inside them.

    Within a run a tensor advances by one element, or if it is `broadcast` not at all.
    """

    sizes: list[int]
    strides: list[list[int]]
    run: int
    broadcast: tuple[bool, ...]

    @classmethod
    def of(cls, sizes: Sequence[int], strides: Sequence[Sequence[int]]) -> Walk:
        """Drops the axes of size 1, and merges those that every tensor walks as one. Strides count elements."""
        axes: list[tuple[int, list[int]]] = []
        for size, *steps in zip(sizes, *strides, strict=True):
            if size == 1:
                continue
            if axes and all(outer == step * size for outer, step in zip(axes[-1][1], steps, strict=True)):
                size *= axes.pop()[0]
            axes.append((size, steps))
        run, steps = 1, [1] * len(strides)
        if axes and axes[-1][1][-1] == 1 and set(axes[-1][1]) <= {0, 1}:
            run, steps = axes.pop()
        axes[:0] = [(1, [0] * len(strides))] * (_FEWEST_AXES - len(axes))
        return cls([size for size, _ in axes], [each for _, each in axes], run, tuple(step == 0 for step in steps[:-1]))


@dataclass(frozen=True)
class Elementwise(Kernel):
    """Pointers: the operands by name, and `output`. The run's length is a number unless `run` has it."""

    formula: Formula
    operands: tuple[Type, ...]
    broadcast: tuple[bool, ...]
    axes: int
    run: int | None

    @property
    def name(self) -> str:
        return type(self.formula).__name__.lower()

    def launch(self, walk: Walk) -> Launch:
        """The work items are the outermost axis that has several cells, or else chunks of the run."""
        split = next((axis for axis, size in enumerate(walk.sizes) if size > 1), self.axes)
        numbers = {"split": split, "run": walk.run}
        types = (*self.operands, self.formula.result)
        for axis, (size, strides) in enumerate(zip(walk.sizes, walk.strides, strict=True)):
            numbers[f"size{axis}"] = size
            for tensor, (stride, kind) in enumerate(zip(strides, types, strict=True)):
                numbers[f"stride{axis}_{tensor}"] = stride * kind.size
        chunks = 1 if self.run is not None else ceil_div(walk.run, _CHUNK)
        return Launch(numbers, walk.sizes[split] if split < self.axes else chunks)

    def leads(self, numbers: Numbers, items: int) -> dict[str, int]:
        """An operand that has the output's strides is read just before the same cell is written."""
        if isinstance(self.formula, Copy):
            return {}
        result = len(self.operands)
        return {
            name: 0
            for number, (name, kind) in enumerate(zip(OPERANDS, self.operands, strict=False))
            if kind.size >= self.formula.result.size and not self.broadcast[number]
            if all(numbers[f"stride{axis}_{number}"] == numbers[f"stride{axis}_{result}"] for axis in range(self.axes))
        }

    def emit(self, k: Frame) -> None:
        def bounds(axis: int, size: Expr, unit: int = 1) -> tuple[Expr, Expr]:
            shared = k.size("split").equals(axis)
            return shared.select(k.first * unit, 0), shared.select((k.last * unit).min(size), size)

        addresses = [k.pointer(name) for name in (*OPERANDS[: len(self.operands)], "output")]
        ranges = [bounds(axis, k.size(f"size{axis}")) for axis in range(self.axes)]
        count: Index = self.run or 0
        if self.run is None:
            start, stop = bounds(self.axes, k.size("run"), _CHUNK)
            addresses, count = self._advanced(addresses, start), stop - start
        with ExitStack() as loops:
            for axis, limits in enumerate(ranges):
                index = loops.enter_context(k.loop(*limits))
                addresses = [address + index * k.size(f"stride{axis}_{n}") for n, address in enumerate(addresses)]
            self._run(k, addresses, count)

    def _advanced(self, addresses: Sequence[Expr], elements: Index) -> list[Expr]:
        moving = zip(addresses, (*self.operands, self.formula.result), (*self.broadcast, False), strict=True)
        return [address if still else address + elements * kind.size for address, kind, still in moving]

    def _run(self, k: Frame, addresses: Sequence[Expr], count: Index) -> None:
        lanes = self.formula.lanes(k, self.operands)

        def load(start: Sequence[Expr], offset: int, width: int) -> list[Expr]:
            operands = zip(self._advanced(start, offset), self.operands, self.broadcast, strict=False)
            return [at.load(kind).splat(width) if still else at.load(kind.times(width)) for at, kind, still in operands]

        def body(first: Expr, length: int) -> None:
            start = self._advanced(addresses, first)
            parts = [load(start, offset, min(lanes, length - offset)) for offset in range(0, length, lanes)]
            start[-1].store(self.formula.apply(k, parts))

        # A copy never works in place, so it may do some elements twice.
        visit = k.cover if isinstance(self.formula, Copy) else k.sweep
        visit(count, lanes * self.formula.parts, body)
