"""Running a graph for any of its tensors: on the kernels, once that repays the time to prepare them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from snugnet.codegen.isa import Isa
from snugnet.data import Sample
from snugnet.errors import UnsupportedError
from snugnet.ir import Array, Graph, Model, Value, is_quantized
from snugnet.ir.ops.base import known_product
from snugnet.progress import track
from snugnet.reference import evaluate_all
from snugnet.runtime import Session

Key = TypeVar("Key", bound=Hashable)
Probe = tuple[Value, Callable[[Array], Array]]

_SECONDS_TO_PREPARE = 0.004
"""Of a session, for each operator. Like those of `reference_seconds`, it only has to be of the right order."""
_LEAST_SECONDS = 0.1
_LIGHT_MACS = 3e6
"""For each operator. Below it, a hundred runs gain less from optimised kernels than those take to compile."""


def reference_seconds(graph: Graph) -> float:
    """Roughly those of one run in NumPy. An estimate, unlike a clock, makes the same choice every time."""
    cells = sum(known_product(v.shape) * (4 if is_quantized(v) else 1) for op in graph for v in op.outputs)
    return sum(op.macs() for op in graph) / 2e10 + cells / 1.5e8 + len(graph) * 1e-4


class _HastySession(Session):
    def _back_end(self) -> Isa:
        return super()._back_end().hasty()


class Runner:
    """Gives the arrays of `wanted`, by default the outputs, which the next call may overwrite.

    `runs` is how many the caller knows that it needs.
    """

    def __init__(self, graph: Graph, wanted: Iterable[Value] | None = None, runs: int = 1) -> None:
        self._graph, self._wanted = graph, list(dict.fromkeys(graph.outputs if wanted is None else wanted))
        self._computed = [value for value in self._wanted if value.producer is not None]
        worth = int(max(_SECONDS_TO_PREPARE * len(graph), _LEAST_SECONDS) / max(reference_seconds(graph), 1e-6))
        self._in_numpy = 0 if runs > worth else worth
        self._session: Session | None = None
        self._is_fixed = all(v.type.is_static and not v.type.resizable for v in (*graph.inputs, *self._computed))
        self._arrays: list[Array] | None = None

    def __call__(self, inputs: Sequence[Array]) -> dict[Value, Array]:
        if self._in_numpy == 0 and self._computed:
            self._session = self._prepared()
        self._in_numpy -= 1
        if self._session is None:
            known = evaluate_all(self._graph, inputs)
        else:
            known = dict(zip(self._graph.inputs, inputs, strict=True))
            self._arrays = self._session.run(list(inputs), self._arrays if self._is_fixed else None)
            known.update(zip(self._computed, self._arrays, strict=True))
        return {value: known[value] if value.data is None else value.data for value in self._wanted}

    def _prepared(self) -> Session | None:
        graph = self._graph.copy()
        copies = dict(zip(self._graph.values(), graph.values(), strict=True))
        graph.outputs = [copies[value] for value in self._computed]
        is_light = sum(op.macs() for op in graph) < _LIGHT_MACS * sum(not op.moves_data for op in graph)
        try:
            return (_HastySession if is_light else Session)(Model(graph, "torch"))
        except UnsupportedError:
            return None


def float_tensors(graph: Graph) -> list[Value]:
    return [value for op in graph for value in op.outputs if value.dtype == np.float32]


def probe(graph: Graph, samples: Sequence[Sample], probes: Mapping[Key, Probe], title: str) -> dict[Key, Array]:
    """What each function makes of its tensor, stacked for the samples."""
    found: dict[Key, list[Array]] = {key: [] for key in probes}
    # With every tensor given out, these are the kernels that calibration goes on to use.
    run = Runner(graph, [*float_tensors(graph), *(value for value, _ in probes.values())], 2 * len(samples))
    for sample in track(samples, title) if probes else ():
        tensors = run(sample.arrays)
        with np.errstate(all="ignore"):
            for key, (value, function) in probes.items():
                found[key].append(function(tensors[value]))
    return {key: np.array(arrays, np.float64) for key, arrays in found.items()}


def by_channel(array: Array, axis: int) -> Array:
    """As [channels, cells]."""
    return np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1)


def channel_peaks(axis: int, array: Array) -> Array:
    others = tuple(n for n in range(array.ndim) if n != axis % array.ndim)
    return np.asarray(np.maximum(array.max(others, initial=0), -array.min(others, initial=0)))
