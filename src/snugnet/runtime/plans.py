"""The executable for each set of input shapes: from memory, else from the disk cache, else from the planner."""

from __future__ import annotations

import hashlib
import os
import sys
from collections import OrderedDict
from functools import cache, cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from snugnet.codegen import jit
from snugnet.codegen.cache import source_digest
from snugnet.codegen.isa import Isa
from snugnet.errors import InputError, ModelError
from snugnet.plan.image import Image, Shapes, TensorInfo
from snugnet.runtime import entries
from snugnet.runtime.executable import Dispatcher, Executable
from snugnet.runtime.origin import Origin

if TYPE_CHECKING:
    from snugnet.codegen.kernel import Routine
    from snugnet.ir import Graph, Shape
    from snugnet.plan.planner import Planner

_KEPT_PLANS = 8


class Outline(NamedTuple):
    """What a session says about its model. `accepted` are the inputs' shapes, with every size open that may change."""

    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    accepted: list[Shape | None]
    stored_shapes: Shapes | None
    arithmetic: str
    fallbacks: list[str]
    is_open: bool
    is_general: bool
    """Whether one program serves all sizes."""


class Plans:
    def __init__(self, origin: Origin, arithmetic: str | None, isa: Isa, threads: int) -> None:
        self.origin, self._arithmetic, self._isa, self._threads = origin, arithmetic, isa, threads
        self._kept: OrderedDict[Shapes, Executable | Graph] = OrderedDict()
        self._latest: list[tuple[Routine, int]] = []
        self.made = self.compilations = 0
        self._digest = origin.file_digest()
        outline = self._read("outline")
        if outline is None:
            _ = origin.model
            if origin.file_digest() is None:
                self._digest = origin.graph_digest()
                outline = self._read("outline")
        self.outline: Outline = outline or self._new_outline()
        if self.outline.stored_shapes is None:
            _ = self.planner

    def __del__(self) -> None:
        graphs = [plan for plan in self._kept.values() if not isinstance(plan, Executable)]
        for graph in (*graphs, self.planner.graph) if "planner" in vars(self) else ():
            graph.dissolve()

    def _key(self, what: object) -> str:
        assert self._digest is not None
        options = repr((what, self._arithmetic, self._isa)).encode()
        return hashlib.sha256(_makers_digest() + self._digest + options).hexdigest()[:40]

    def _read(self, what: object) -> Any:
        return entries.read(self._key(what)) if self._digest else None

    def _write(self, what: object, item: object) -> None:
        if self._digest:
            entries.write(self._key(what), item)

    @cached_property
    def planner(self) -> Planner:
        from snugnet.plan.planner import Planner

        planner: Planner | None = self._read("planner")
        if planner is None:
            planner = Planner.of(self.origin.model, self._arithmetic, self._isa)
            # With fixed sizes, the one image is all that is ever asked for.
            if planner.is_open:
                self._write("planner", planner)
        return planner

    def _new_outline(self) -> Outline:
        from snugnet.plan.form import rounding_for
        from snugnet.plan.planner import stored_shapes

        model, planner = self.origin.model, self.planner
        outline = Outline(
            [TensorInfo.of(value, value.shape) for value in model.graph.inputs],
            [TensorInfo.of(value, value.shape) for value in model.graph.outputs],
            [value.type.open_shape for value in model.graph.inputs],
            stored_shapes(model),
            rounding_for(model, self._arithmetic).value,
            planner.fallbacks(model),
            planner.is_open,
            planner.general is not None,
        )
        self._write("outline", outline)
        return outline

    @cached_property
    def _dispatcher(self) -> Dispatcher:
        dispatcher = Dispatcher.load(self._isa)
        self.compilations += dispatcher.compilations
        return dispatcher

    def plan(self, shapes: Shapes) -> Executable | Graph:
        if shapes not in self._kept:
            try:
                self._kept[shapes] = self._make(shapes)
            except ModelError as error:
                if not self.outline.is_open or shapes == self.outline.stored_shapes:
                    raise
                given = ", ".join(f"[{','.join(map(str, shape))}]" for shape in shapes)
                raise InputError(f"the model cannot take inputs of shape {given}: {error}") from None
            self.made += 1
            # A program of its own brings a copy of the packed weights.
            if len(self._kept) > (_KEPT_PLANS if self.outline.is_general else 2):
                self._kept.popitem(last=False)
        self._kept.move_to_end(shapes)
        return self._kept[shapes]

    def _make(self, shapes: Shapes) -> Executable | Graph:
        # A general program reaches a further size sooner than its weights could be read again.
        is_stored = shapes == self.outline.stored_shapes or not self.outline.is_general
        if is_stored and (found := self._read((shapes, self._threads))):
            image, symbols = found
            if (addresses := jit.load_cached(symbols)) is not None:
                return Executable(image, addresses, self._dispatcher)
        image = self.planner.image(shapes, self._threads, lambda: self.origin.model)
        if not isinstance(image, Image):
            return image
        executable = Executable(image, self._addresses(image.routines), self._dispatcher)
        if is_stored:
            symbols = [jit.symbol(routine, self._isa) for routine in image.routines]
            self._write((shapes, self._threads), (image._replace(routines=()), symbols))
        return executable

    def _addresses(self, routines: tuple[Routine, ...]) -> list[int]:
        """A new size mostly brings the very kernels of the last, in their places."""
        addresses = [0] * len(routines)
        if len(self._latest) == len(routines):
            addresses = [at * (old.kernel is new.kernel) for new, (old, at) in zip(routines, self._latest, strict=True)]
        missing = [number for number, address in enumerate(addresses) if not address]
        found, compiled = jit.load([routines[number] for number in missing], self._isa)
        for number, address in zip(missing, found, strict=True):
            addresses[number] = address
        self.compilations += compiled
        self._latest = list(zip(routines, addresses, strict=True))
        return addresses


@cache
def _makers_digest() -> bytes:
    """All the code that makes a plan. ONNX's own schemas give a node its defaults, so its release counts too."""
    onnx = find_spec("onnx")
    release = os.stat(onnx.origin).st_mtime_ns if onnx and onnx.origin else None
    return source_digest("") + repr((sys.version, np.__version__, release)).encode()
