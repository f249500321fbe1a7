"""Tensors seen through sizes and strides, and the call that applies a formula to such views."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from snugnet.codegen.kernel import Numbers
from snugnet.codegen.kernels.elementwise import OPERANDS, Elementwise, Walk
from snugnet.codegen.kernels.formulas import Copy, Formula
from snugnet.codegen.language import Type
from snugnet.ir import Value
from snugnet.plan.calls import Call, Place, Sizing
from snugnet.plan.context import Context
from snugnet.plan.image import Sizes

_LONGEST_FIXED_RUN = 512


class View(NamedTuple):
    """Strides count elements."""

    place: Place
    type: Type
    sizes: Sizes
    strides: Sizes

    @classmethod
    def dense(cls, place: Place, kind: Type, sizes: Sizes) -> View:
        return cls(place, kind, sizes, tuple(math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))))

    def reshaped(self, sizes: Sequence[int]) -> View:
        """Of a dense view."""
        return View.dense(self.place, self.type, tuple(sizes))

    def transposed(self, order: Sequence[int]) -> View:
        return self._replace(sizes=tuple(self.sizes[n] for n in order), strides=tuple(self.strides[n] for n in order))

    def cut(self, axis: int, cells: range) -> View:
        sizes, strides = list(self.sizes), list(self.strides)
        place = self.place.plus(cells.start * strides[axis] * self.type.size)
        sizes[axis], strides[axis] = len(cells), strides[axis] * cells.step
        return View(place, self.type, tuple(sizes), tuple(strides))

    def broadcast(self, sizes: Sizes) -> View:
        strides = tuple(stride if size > 1 else 0 for size, stride in zip(self.sizes, self.strides, strict=True))
        return self._replace(sizes=sizes, strides=(0,) * (len(sizes) - len(strides)) + strides)


class Located(NamedTuple):
    """A tensor whose sizes come later."""

    value: Value
    place: Place
    type: Type

    @classmethod
    def of(cls, value: Value, context: Context) -> Located:
        return cls(value, context.place(value), context.stored(value))

    def view(self, sizing: Sizing) -> View:
        return View.dense(self.place, self.type, sizing.shapes[self.value])


class Mapper:
    """Makes the calls of one layer. A short run is compiled in, if every run of the model will have it."""

    def __init__(self, context: Context, *values: Value) -> None:
        self._lanes = context.isa.lanes
        known = [context.known(value) for value in values]
        self._all_fixed = not any(None in sizes[1:] for sizes in known) and all(
            len(s) > 1 or None not in s for s in known
        )
        self._batched = any(sizes[:1] == [None] for sizes in known)
        self._channels = {sizes[-1] for sizes in known if sizes}

    def apply(
        self,
        formula: Formula,
        sources: Sequence[View],
        target: View,
        sizing: Sizing,
        numbers: Numbers | None = None,
        pointers: dict[str, Place] | None = None,
    ) -> list[Call]:
        cells = math.prod(target.sizes)
        if not cells:
            return []
        walk = Walk.of(target.sizes, [view.broadcast(target.sizes).strides for view in (*sources, target)])
        is_whole = walk.run == cells
        is_fixed = (self._all_fixed and not self._batched) or (not is_whole and walk.run in self._channels)
        run = walk.run if walk.run <= _LONGEST_FIXED_RUN and (is_fixed or (walk.run == 1 and not is_whole)) else None
        kernel = Elementwise(formula, tuple(view.type for view in sources), walk.broadcast, len(walk.sizes), run)
        places = {name: view.place for name, view in zip(OPERANDS, sources, strict=False)}
        threads = sizing.threads_for(cells // walk.run + cells * formula.effort // (4 * self._lanes))
        places |= {"output": target.place, **(pointers or {})}
        return [Call.of(kernel, places, numbers or {}, kernel.launch(walk), threads)]

    def copy(self, source: View, target: View, sizing: Sizing) -> list[Call]:
        return self.apply(Copy(target.type), [source], target, sizing)
