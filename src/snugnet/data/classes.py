"""The top classes of a classifier, a detector or a segmenter."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from snugnet.data import Classes
from snugnet.ir import Array, Graph, Value
from snugnet.ir.ops import ArgReduce, Cast, DetectionPostProcess, Identity, Resize, Slice, Transpose, View
from snugnet.reference.quantization import dequantize


@dataclass(frozen=True)
class Prediction:
    """`score` is the output's real value, or for a segmenter the class's share of the pixels."""

    index: int
    label: str | None
    score: float


def class_count(graph: Graph) -> int | None:
    """The length of a classifier's scores: its one output, with one long axis after the batch."""
    if len(graph.outputs) != 1 or _holds_indices(graph.outputs[0]):
        return None
    shape = graph.outputs[0].shape
    sizes = [size for axis, size in enumerate(shape or ()) if size != 1 and (axis or isinstance(size, int))]
    return sizes[0] if len(sizes) == 1 and isinstance(sizes[0], int) else None


def classes_of(graph: Graph) -> Classes | None:
    """What labels must name, where the graph tells."""
    if detector := _detector(graph):
        scores = detector.inputs[1]
        has_spare_score = scores is not None and (scores.shape or ())[-1:] == (detector.classes + 1,)
        return Classes("detector", detector.classes, omits_background=has_spare_score)
    if len(graph.outputs) == 1 and (choice := choice_of(graph.outputs[0])) and (shape := choice.input.shape):
        size = shape[choice.axis]
        others = [other for other in shape[1:] if other != 1]
        return Classes("segmenter" if len(others) > 1 else "classifier", size) if isinstance(size, int) else None
    count = class_count(graph)
    return None if count is None else Classes("classifier", count)


def rank_classes(graph: Graph, arrays: Sequence[Array], names: Mapping[int, str], top: int) -> list[Prediction]:
    """Empty where the outputs do not read as classes."""
    found = _scored_classes(graph, dict(zip(graph.outputs, arrays, strict=True)), len(names))
    if found is None:
        return []
    indices, scores = found
    best = np.argsort(-scores, kind="stable")[:top]
    return [Prediction(int(indices[n]), names.get(int(indices[n])), float(scores[n])) for n in best]


def real_values(value: Value, array: Array) -> Array:
    return np.asarray(array if value.quant is None else dequantize(value, array), np.float64)


def _scored_classes(graph: Graph, results: Mapping[Value, Array], labelled: int) -> tuple[Array, Array] | None:
    if detector := _detector(graph):
        _, classes, scores, count = (results[value].reshape(-1) for value in detector.outputs)
        return classes[: int(count[0])], scores[: int(count[0])]
    if len(results) != 1:
        return None
    [(value, array)] = results.items()
    if array.dtype.kind not in "iuf" or not array.size:
        return None
    if array.size == class_count(graph):
        return np.arange(array.size), real_values(value, array).reshape(-1)
    if choice_of(value) or (value.quant is None and array.dtype.kind == "i" and labelled):
        return _shares(array)
    if array.ndim == 4 and len(array) == 1 and labelled in (array.shape[1], array.shape[3]):
        return _shares(array.argmax(3 if array.shape[3] == labelled else 1))
    return None


def _detector(graph: Graph) -> DetectionPostProcess | None:
    ops = (value.producer for value in graph.outputs)
    return next((op for op in ops if isinstance(op, DetectionPostProcess) and {*op.outputs} <= {*graph.outputs}), None)


def choice_of(value: Value) -> ArgReduce | None:
    """The operator that chose these classes, whatever has reshaped, cast or enlarged them since."""
    op = value.producer
    while isinstance(op, View | Cast | Identity | Transpose | Slice) or (
        isinstance(op, Resize) and op.mode == "nearest"
    ):
        op = op.input.producer
    return op if isinstance(op, ArgReduce) else None


def _holds_indices(value: Value) -> bool:
    return value.dtype == np.int64 or choice_of(value) is not None


def _shares(class_map: Array) -> tuple[Array, Array]:
    classes, counts = np.unique(class_map, return_counts=True)
    return classes, counts / class_map.size
