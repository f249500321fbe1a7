"""The parts of a model's outputs that are judged apart, so that a loud one cannot hide a dead one."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from snugnet.ir import Array, Graph, Op, Value
from snugnet.ir.ops import Activation, Concat, Slice, Stack, Transpose, View
from snugnet.quantizer.running import channel_peaks
from snugnet.quantizer.selection import layer_name
from snugnet.quantizer.statistics import Statistics
from snugnet.reference import evaluate_op

_UNEVEN_PARTS = 4
"""The ratio of two parts' ranges from which on they should not share a scale."""
_QUIET_CHANNELS = 16
_MOST_CHANNELS = 4096


@dataclass(frozen=True, eq=False)
class Part:
    output: int
    name: str
    cells: Array | None = None
    """Flags that broadcast to the output, or None for all of it."""
    is_real: bool = True
    """Indices and flags have no signal-to-noise ratio worth judging by."""

    def of(self, array: Array) -> Array:
        if self.cells is None:
            return array.reshape(-1)
        fits = all(size in (1, other) for size, other in zip(self.cells.shape, array.shape, strict=True))
        return array[np.broadcast_to(self.cells, array.shape)] if fits else array.reshape(-1)[:0]


@dataclass(frozen=True)
class Join:
    """The copies that put an output together, in running order, and the tensors that they start from."""

    output: Value
    copies: list[Op]
    sources: list[Value]

    @classmethod
    def of(cls, graph: Graph, output: Value) -> Join:
        needed, copies = {output: None}, list[Op]()
        for op in reversed(graph.ops):
            if isinstance(op, Concat | Stack | View | Transpose | Slice) and op.output in needed:
                copies.append(op)
                del needed[op.output]
                needed |= dict.fromkeys(op.inputs)
        return cls(output, copies[::-1], list(needed))

    def is_uneven(self, statistics: Statistics) -> bool:
        found = (statistics.histograms.get(value) for value in self.sources)
        widths = [each.greatest - each.least for each in found if each is not None and each.greatest > each.least]
        return len(widths) > 1 and max(widths) > _UNEVEN_PARTS * min(widths)

    def origins(self, statistics: Statistics) -> Array:
        """The number of the source of each of the output's cells."""
        shapes = (statistics.shapes[value] if value.data is None else value.sizes for value in self.sources)
        known = {v: np.full(shape, n, v.dtype) for n, (v, shape) in enumerate(zip(self.sources, shapes, strict=True))}
        for op in self.copies:
            bare = op.clone(
                op.inputs, outputs=op.outputs, **({"activation": Activation.NONE} if isinstance(op, Concat) else {})
            )
            known[op.output] = evaluate_op(bare, [known[value] for value in op.inputs])[0]
        return known[self.output]


def output_parts(graph: Graph, statistics: Statistics) -> list[Part]:
    """Each whole output, and after it its parts, if it has any."""
    parts = []
    for number, output in enumerate(graph.outputs):
        parts.append(Part(number, output.name, is_real=output.dtype.kind == "f"))
        if output.dtype.kind != "f":
            continue
        join = Join.of(graph, output)
        if len(join.sources) > 1:
            parts += _joined_parts(number, join, statistics)
        elif not _is_sparse(join.sources[0].producer):
            parts += _quiet_channels(number, output, [run.outputs[number] for run in statistics.held])
    return parts


def _joined_parts(number: int, join: Join, statistics: Statistics) -> Iterator[Part]:
    origins = join.origins(statistics)
    for n, source in enumerate(join.sources):
        if source.producer is not None and (cells := origins == n).any():
            yield Part(number, f"{join.output.name}, from {layer_name(source.producer)}", cells)


def _is_sparse(op: Op | None) -> bool:
    """Whether a channel near zero only says that something was absent from the samples."""
    return (
        op is None or op.kind in ("softmax", "sigmoid", "relu", "relu6") or op.fused_activation is not Activation.NONE
    )


def _quiet_channels(number: int, output: Value, arrays: list[Array]) -> Iterator[Part]:
    shape = arrays[0].shape
    if not shape or any(array.shape != shape for array in arrays):
        return
    # The channels are first or last, and fewer than the places that they describe.
    axis = min({min(1, len(shape) - 1), len(shape) - 1}, key=lambda axis: (shape[axis] == 1, shape[axis]))
    peaks = np.max([channel_peaks(axis, array) for array in arrays], axis=0)
    quiet = (peaks > 0) & (peaks * _QUIET_CHANNELS < peaks.max(initial=0))
    if quiet.any() and len(peaks) <= _MOST_CHANNELS:
        cells = quiet.reshape([-1 if n == axis else 1 for n in range(len(shape))])
        yield Part(number, f"{output.name}, its {np.count_nonzero(quiet)} quiet channels", cells)
