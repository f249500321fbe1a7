"""Operators that the IR does not model, or does not model yet."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from snugnet.ir.ops.base import Op
from snugnet.ir.types import Shape
from snugnet.ir.value import Value

if TYPE_CHECKING:
    from snugnet.ir.graph import Graph


@dataclass(eq=False, repr=False, kw_only=True)
class Opaque(Op):
    """An operator that is kept with its source record and written back untouched. It may have side effects.

    `bodies` are its nested graphs. What they read from outside is among their inputs, under the outer name, and
    among this operator's inputs. ONNX's If has its branch for true first.
    """

    type_name: str
    reason: str = "snugnet does not model it"
    bodies: tuple[Graph, ...] = ()

    arity: ClassVar[tuple[int, int | None]] = (0, None)
    has_effects: ClassVar[bool] = True

    @property
    def kind(self) -> str:
        return self.type_name

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        return [None] * len(self.outputs)

    def _check_operands(self) -> None:
        """Its demands are not known."""


@dataclass(eq=False, repr=False, kw_only=True)
class Composite(Opaque):
    """An operator that its own file keeps untouched, and that simpler ones stand in for when it is run or converted.

    `define` takes the inputs, once all have a rank, and gives a graph from as many inputs to the outputs. It must
    pickle, as a Deferred operator's `bind` must.
    """

    define: Callable[[Sequence[Value]], Graph]


@dataclass(eq=False, repr=False, kw_only=True)
class Deferred(Op):
    """An operator with attributes that the graph computes, such as a pad's widths or a reshape's target.

    `bind` takes the inputs, once those at the `needs` positions are constants and all have a rank, and gives the
    modelled operator without outputs. It must pickle: a module's function, or a partial of one.
    """

    type_name: str
    needs: tuple[int, ...]
    bind: Callable[[Sequence[Value]], Op]

    arity: ClassVar[tuple[int, int | None]] = (1, None)

    @property
    def kind(self) -> str:
        return self.type_name

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        return [None] * len(self.outputs)

    def _check_operands(self) -> None:
        """They are checked once it is bound."""
