"""The executable for each set of input shapes, made once."""

from __future__ import annotations

import contextlib
from collections import OrderedDict
from collections.abc import Sequence

from snugnet.codegen.isa import Isa
from snugnet.errors import InputError, ModelError
from snugnet.ir import Graph, Model
from snugnet.ir.types import shape_text
from snugnet.plan.prepare import open_shapes, prepare
from snugnet.plan.program import Program
from snugnet.plan.schedule import Schedule
from snugnet.plan.steps import NeedsFixedShapes, Sizes
from snugnet.runtime.executable import Executable, Loaded

_KEPT_PLANS = 8
_TRIAL_SIZE = 64

Shapes = tuple[Sizes, ...]


class Planner:
    """One program serves all sizes where it can. Otherwise, where sizes feed the graph itself, each has its own.

    A graph whose shapes depend on the inputs' values has no plan, and is left whole to the reference.
    """

    def __init__(self, model: Model, arithmetic: str | None, isa: Isa, threads: int) -> None:
        self._model, self._arithmetic, self._isa, self._threads = model, arithmetic, isa, threads
        self._plans: OrderedDict[Shapes, Executable | Graph] = OrderedDict()
        self.plans_made = self._other_compilations = 0
        self.graph = prepare(model, arithmetic, open_shapes(model.graph))
        self.is_open = not all(value.type.is_static for value in self.graph.inputs)
        self._general: Program | None = None
        self._loaded: Loaded | None = None
        with contextlib.suppress(NeedsFixedShapes):
            self._general = Program(self.graph, isa)

    @property
    def compilations(self) -> int:
        return self._other_compilations + (self._loaded.compilations if self._loaded else 0)

    def stored_shapes(self) -> Shapes | None:
        """The inputs' shapes in the file, if it has them."""
        inputs = self._model.graph.inputs
        return tuple(value.sizes for value in inputs) if all(value.type.is_static for value in inputs) else None

    def fallbacks(self) -> list[str]:
        """Before any sizes are known, this is judged on trial ones."""
        plan: Program | Graph = self.graph
        if self._general is not None:
            plan = self._general
        elif self._plans:
            latest = next(reversed(self._plans.values()))
            plan = latest if isinstance(latest, Graph) else latest.schedule.program
        elif self.is_open and None not in (ranks := [value.shape for value in self.graph.inputs]):
            trial = self.stored_shapes() or tuple(
                tuple(n if isinstance(n, int) else _TRIAL_SIZE if axis else 1 for axis, n in enumerate(shape or ()))
                for shape in ranks
            )
            with contextlib.suppress(ModelError):
                plan = self._program_for(trial)
        return [op.label for op in (plan if isinstance(plan, Graph) else plan.fallbacks)]

    def plan(self, shapes: Shapes) -> Executable | Graph:
        if shapes not in self._plans:
            try:
                made = self._make(shapes)
            except ModelError as error:
                if not self.is_open or shapes == self.stored_shapes():
                    raise
                given = ", ".join(map(shape_text, shapes))
                raise InputError(f"the model cannot take inputs of shape {given}: {error}") from None
            self._plans[shapes] = made
            self.plans_made += 1
            # A program of its own brings a copy of the packed weights.
            if len(self._plans) > (_KEPT_PLANS if self._general else 2):
                self._plans.popitem(last=False)
        self._plans.move_to_end(shapes)
        return self._plans[shapes]

    def _make(self, shapes: Shapes) -> Executable | Graph:
        if self._general is not None:
            with contextlib.suppress(NeedsFixedShapes):
                schedule = Schedule(self._general, shapes, self._threads)
                self._loaded = self._loaded or Loaded(self._general)
                return Executable(self._loaded, schedule)
        program = self._program_for(shapes)
        if isinstance(program, Graph):
            return program
        executable = Executable(loaded := Loaded(program), Schedule(program, shapes, self._threads))
        self._other_compilations += loaded.compilations
        return executable

    def _program_for(self, shapes: Sequence[Sizes]) -> Program | Graph:
        graph = prepare(self._model, self._arithmetic, shapes)
        try:
            return Program(graph, self._isa, specialize=False)
        except NeedsFixedShapes:
            return prepare(self._model, self._arithmetic, shapes, tables=False)
