"""What a session's model keeps from one run to the next."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from snugnet.errors import InputError
from snugnet.plan import blocks
from snugnet.plan.image import State

if TYPE_CHECKING:
    from snugnet.ir import Array, Graph


class Variables:
    """The variables are in `block`, laid out for the image that ran last, or else are arrays by name.

    A variable that is in neither has its first value.
    """

    def __init__(self) -> None:
        self.block = blocks.allocate(0)
        self._layout: State | None = None
        self._arrays: dict[str, Array] = {}

    def values(self) -> dict[str, Array]:
        """Copies, in the model's own types."""
        if self._layout is None:
            return dict(self._arrays)
        return {each.name: each.read(self.block) for each in self._layout.variables}

    def restore(self, values: Mapping[str, Array]) -> None:
        if self._layout is None:
            self._arrays = dict(values)
            return
        self.block[:] = self._layout.initial
        for each in self._layout.variables:
            if each.name in values:
                if (values[each.name].shape, values[each.name].dtype) != (each.slot.shape, each.dtype):
                    raise InputError(f"the stored state does not suit variable {each.name!r}")
                each.write(self.block, values[each.name])

    def lay_out(self, layout: State | None) -> None:
        if layout is not self._layout:
            values = self.values()
            self._layout, self.block = layout, blocks.allocate(0 if layout is None else layout.initial.size)
            self.restore(values)

    def evaluate(self, graph: Graph, arrays: list[Array]) -> list[Array]:
        """One run by the reference."""
        from snugnet.ir.state import expose_state, variables_of
        from snugnet.reference import evaluate

        if not variables_of(graph):
            return evaluate(graph, arrays)
        self.lay_out(None)
        values = expose_state(exposed := graph.copy()) | self._arrays
        results, count = evaluate(exposed, [*arrays, *map(np.asarray, values.values())]), len(graph.outputs)
        self._arrays = dict(zip(values, results[count:], strict=True))
        return results[:count]
