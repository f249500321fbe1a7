"""A model that is prepared once and run many times."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from snugnet.codegen.host import best_isa
from snugnet.errors import InputError, UnsupportedError
from snugnet.files import PathLike
from snugnet.plan import blocks
from snugnet.plan.image import Shapes, Sizes
from snugnet.runtime.executable import Executable
from snugnet.runtime.origin import Origin
from snugnet.runtime.plans import Plans
from snugnet.runtime.state import Variables
from snugnet.runtime.workers import Workers

# What only planning needs is imported late, so that a cached image opens quickly.
if TYPE_CHECKING:
    from snugnet.codegen.isa import Isa
    from snugnet.ir import Array, DType, Format, Graph, Model
    from snugnet.runtime.arrays import Arrays
    from snugnet.runtime.inspection import LayerTime
    from snugnet.runtime.switches import Switches

MAX_THREADS = 256
_MOST_SPARE_BYTES = 32 << 20
_empty = np.empty


@dataclass(frozen=True)
class Stats:
    """`replans` counts the plans after the first, and `compilations` the kernels that no cache had."""

    arena_bytes: int
    replans: int
    compilations: int


class Session:
    """Runs a model on this CPU. Calls from several threads take turns; separate sessions run at once.

    `arithmetic` is "integer" for TFLite Micro's bits or "float" for ONNX's rounding. It defaults to the format's own.
    """

    def __init__(self, model: Model | PathLike | bytes, threads: int = 1, arithmetic: str | None = None) -> None:
        if isinstance(threads, bool) or not isinstance(threads, int | np.integer) or not 1 <= threads <= MAX_THREADS:
            raise InputError(f"threads must be a whole number from 1 to {MAX_THREADS}, not {threads!r}")
        self._arithmetic = arithmetic
        self._isa = self._back_end()
        self.threads = int(threads)
        self.isa = self._isa.name
        self._plans: Plans | None = Plans(Origin(model), arithmetic, self._isa, self.threads)
        outline = self._plans.outline
        self.arithmetic, self.fallbacks = outline.arithmetic, outline.fallbacks
        self.inputs, self.outputs = list(outline.inputs), list(outline.outputs)
        self._names = [info.name for info in self.inputs]
        self._lock = threading.Lock()
        self._arena = blocks.allocate(0)
        self._variables = Variables()
        self._switches: Switches[Session] | None = None
        self._parts: tuple[Graph, Session | None, Graph] | None = None
        self._workers: Workers | None = None
        self._active: Executable | None = None
        self._call: Callable[..., bool] = _decline
        self._results: list[tuple[Sizes, DType]] = []
        self._stats = Stats(0, 0, 0)
        if outline.stored_shapes is not None:
            self._activate(outline.stored_shapes)
        _sessions.add(self)

    def _back_end(self) -> Isa:
        return best_isa()

    @property
    def stats(self) -> Stats:
        return self._stats

    def run(self, inputs: Arrays, out: Arrays | None = None) -> list[Array]:
        """The outputs, in the file's order. With `out` they are written in place, and nothing is allocated."""
        with self._lock:
            arrays: Any = inputs
            if type(arrays) is dict and len(arrays) == len(self._names):
                arrays = [arrays.get(name) for name in self._names]
            if (type(arrays) is list or type(arrays) is tuple) and len(arrays) == len(self._names):
                results: Any = [_empty(shape, dtype) for shape, dtype in self._results] if out is None else out
                if type(results) is list and self._call(*arrays, *results):
                    return results
            return self._run_checked(inputs, out)

    def reset(self) -> None:
        """Forget all runs so far. Only a model with state remembers any."""
        with self._lock:
            self._require_open()
            self._variables.restore({})

    def _run_checked(self, inputs: Arrays, out: Arrays | None) -> list[Array]:
        """For a new shape, for arrays that native code cannot take as they are, and for mistakes."""
        from snugnet.runtime.arrays import checked_outputs

        arrays = self._checked(inputs)
        plan = self._activate(tuple(array.shape for array in arrays))
        names = [info.name for info in self.outputs]
        if not isinstance(plan, Executable):
            way = self._way_through(plan, arrays)
            results = self._evaluate(plan, arrays) if way is None else way.run(arrays)
            targets = results if out is None else checked_outputs(out, names, [(r.shape, r.dtype) for r in results])
        else:
            targets = self._new_outputs() if out is None else checked_outputs(out, names, plan.outputs)
            if plan.call(*arrays, *targets):
                return targets
            results = self._new_outputs()
            if not plan.call(*arrays, *results):
                raise UnsupportedError("the arrays are in a form that native code cannot take")
        for target, result in zip(targets, results, strict=True):
            target[...] = result
        return targets

    def _evaluate(self, graph: Graph, arrays: list[Array]) -> list[Array]:
        """In the reference, from the first operator on whose output has no fixed size."""
        if self._parts is None or self._parts[0] is not graph:
            from snugnet.plan.heads import split_head

            parts, format = split_head(graph), self._require_open().origin.model.format
            head = parts and _session_of(parts.head, format, self.threads)
            self._parts = graph, head, parts.tail if parts else graph
        _, head, tail = self._parts
        return self._variables.evaluate(tail, [*arrays, *(head.run(arrays) if head else ())])

    def _way_through(self, graph: Graph, arrays: list[Array]) -> Session | None:
        if self._switches is None or self._switches.graph is not graph:
            from snugnet.runtime.switches import Switches

            format, threads = self._require_open().origin.model.format, self.threads
            self._switches = Switches(graph, lambda way: _session_of(way, format, threads))
        return self._switches.way_for(arrays)

    def _checked(self, inputs: Arrays) -> list[Array]:
        from snugnet.runtime.arrays import checked_inputs

        outline = self._require_open().outline
        return checked_inputs(inputs, outline.inputs, outline.accepted)

    def _new_outputs(self) -> list[Array]:
        return [_empty(shape, dtype) for shape, dtype in self._results]

    def _require_open(self) -> Plans:
        if self._plans is None:
            raise InputError("the session is closed")
        return self._plans

    def _activate(self, shapes: Shapes) -> Executable | Graph:
        plans = self._require_open()
        plan = plans.plan(shapes)
        if plan is not self._active:
            self._deactivate()
            if isinstance(plan, Executable):
                if plan.image.arena_bytes > len(self._arena):
                    # Pages that are never touched cost nothing, and spare a larger image the wait for fresh ones.
                    spare = min(2 * plan.image.arena_bytes, _MOST_SPARE_BYTES) if plans.outline.is_open else 0
                    self._arena = blocks.allocate(plan.image.arena_bytes + spare)
                if self._workers is None and self.threads > 1:
                    self._workers = Workers(self.threads - 1, self._isa)
                self._variables.lay_out(plan.image.state)
                plan.attach(self._arena, self._variables.block, self._workers)
                self._results = plan.outputs
                self._active, self._call = plan, plan.call
            used = max(self._stats.arena_bytes, plan.image.arena_bytes if isinstance(plan, Executable) else 0)
            self._stats = Stats(used, plans.made - 1, plans.compilations)
        return plan

    def _deactivate(self) -> None:
        if self._active is not None:
            self._active.detach()
        self._active, self._call, self._results = None, _decline, []

    def profile(self, inputs: Arrays, seconds: float = 0.5) -> list[LayerTime]:
        """The time of each layer that does any work, measured for about `seconds`."""
        from snugnet.plan.schedule import Schedule
        from snugnet.runtime.inspection import time_layers

        with self._lock:
            arrays, plans = self._checked(inputs), self._require_open()
            plan = self._activate(shapes := tuple(array.shape for array in arrays))
            schedule = plans.planner.schedule(shapes, self.threads, lambda: plans.origin.model)
            if not isinstance(plan, Executable) or not isinstance(schedule, Schedule):
                raise UnsupportedError("the model's shapes depend on its inputs' values, so it has no layers to time")
            arrays += self._new_outputs()
            state = self._variables.values()
            try:
                plan.call(*arrays)
                return time_layers(plan, schedule, arrays, seconds)
            finally:
                self._variables.restore(state)

    def close(self) -> None:
        """End the workers and free the memory. Dropping the session does the same."""
        with self._lock:
            self._deactivate()
            if self._workers is not None:
                self._workers.close()
            self._plans = self._workers = self._switches = self._parts = None
            self._arena, self._variables = blocks.allocate(0), Variables()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Callable[[], Session], tuple[()], dict[str, Array] | None]:
        with self._lock:
            model, state = self._require_open().origin.portable(), self._variables.values()
        return partial(Session, model, self.threads, self._arithmetic), (), state or None

    def __setstate__(self, state: dict[str, Array]) -> None:
        self._variables.restore(state)

    def __repr__(self) -> str:
        return f"<snugnet.Session: {self.isa}, {self.arithmetic} arithmetic, threads={self.threads}>"

    def _after_fork(self) -> None:
        """The child has neither the workers nor the thread that may have held the lock."""
        self._lock, self._workers = threading.Lock(), None
        self._deactivate()


def _session_of(part: Graph, format: Format, threads: int) -> Session:
    """The session has a copy, so `part` is used up."""
    from snugnet.ir import Model

    session = Session(Model(part, format), threads)
    part.dissolve()
    return session


def _decline(*_: object) -> bool:
    return False


_sessions: weakref.WeakSet[Session] = weakref.WeakSet()


def _after_fork() -> None:
    for session in _sessions:
        session._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
