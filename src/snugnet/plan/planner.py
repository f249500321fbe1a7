"""The image of a model for each set of input shapes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from snugnet.codegen.isa import Isa
from snugnet.errors import ModelError
from snugnet.ir import Graph, Model
from snugnet.plan.arena.quick import quick_layout
from snugnet.plan.calls import NeedsFixedShapes
from snugnet.plan.form import kernel_form, open_shapes
from snugnet.plan.heads import split_head
from snugnet.plan.image import Image, Shapes, Sizes
from snugnet.plan.linker import Constants, link
from snugnet.plan.program import Program
from snugnet.plan.schedule import Schedule

_TRIAL_SIZE = 64


@dataclass(frozen=True, eq=False)
class Planner:
    """One `general` program serves all sizes where it can. Otherwise, where sizes feed the graph, each has its own.

    It is plain data and does not hold the model: methods that may need that are given a function that reads it.
    """

    graph: Graph
    arithmetic: str | None
    isa: Isa
    general: tuple[Program, Constants] | None

    @classmethod
    def of(cls, model: Model, arithmetic: str | None, isa: Isa) -> Planner:
        graph = kernel_form(model, arithmetic, open_shapes(model.graph))
        try:
            program = Program.of(graph, isa)
        except NeedsFixedShapes:
            return cls(graph, arithmetic, isa, None)
        return cls(graph, arithmetic, isa, (program, Constants.of(program.blobs)))

    @property
    def is_open(self) -> bool:
        return not all(value.type.is_static for value in self.graph.inputs)

    def image(self, shapes: Shapes, threads: int, model: Callable[[], Model]) -> Image | Graph:
        """A graph whose shapes depend on the inputs' values has no image. A session splits off its head."""
        schedule = self.schedule(shapes, threads, model)
        if isinstance(schedule, Graph):
            return schedule
        shared = self.general and self.general[0] is schedule.program and self.general[1]
        return link(schedule, quick_layout(schedule), shared or Constants.of(schedule.blobs()))

    def schedule(self, shapes: Shapes, threads: int, model: Callable[[], Model]) -> Schedule | Graph:
        if self.general is not None:
            with contextlib.suppress(NeedsFixedShapes):
                return Schedule(self.general[0], shapes, threads)
        program = self._program_for(shapes, model())
        return program if isinstance(program, Graph) else Schedule(program, shapes, threads)

    def fallbacks(self, model: Model) -> list[str]:
        """The operators that the reference runs. Where sizes matter, the file's or trial ones are taken."""
        plan: Program | Graph = self.graph if self.general is None else self.general[0]
        shapes = [value.shape for value in self.graph.inputs]
        if self.general is None and self.is_open and None not in shapes:
            trial = stored_shapes(model) or tuple(
                tuple(n if isinstance(n, int) else _TRIAL_SIZE if axis else 1 for axis, n in enumerate(shape or ()))
                for shape in shapes
            )
            with contextlib.suppress(ModelError):
                plan = self._program_for(trial, model)
        if plan is self.graph and not self.is_open:
            plan = kernel_form(model, self.arithmetic, shapes, tables=False)
        if isinstance(plan, Graph) and (parts := split_head(plan)):
            head = Model(parts.head, model.format)
            return [*Planner.of(head, None, self.isa).fallbacks(head), *(op.label for op in parts.tail)]
        return [each.label for each in (plan.ops if isinstance(plan, Graph) else plan.fallbacks)]

    def _program_for(self, shapes: Sequence[Sizes], model: Model) -> Program | Graph:
        try:
            return Program.of(kernel_form(model, self.arithmetic, shapes), self.isa, specialize=False)
        except NeedsFixedShapes:
            return kernel_form(model, self.arithmetic, shapes, tables=False)


def stored_shapes(model: Model) -> Shapes | None:
    """The inputs' shapes in the file, if it has them."""
    inputs = model.graph.inputs
    return tuple(value.sizes for value in inputs) if all(value.type.is_static for value in inputs) else None
