"""Running a model on files, and saying what came out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from snugnet.data import PerChannel, Preprocessing, Sample, Source, read_labels, read_samples
from snugnet.data.classes import Prediction, classes_of, rank_classes
from snugnet.errors import InputError
from snugnet.files import PathLike
from snugnet.ir import Array, Graph, Model
from snugnet.jobs.arguments import require_model
from snugnet.progress import track
from snugnet.runtime import Session


@dataclass(frozen=True)
class Inference:
    """One run: where its input came from, the outputs by name as the model gives them, and the top classes."""

    input: str
    outputs: dict[str, Array]
    classes: list[Prediction]


def run(
    model: Model,
    *,
    input: Source,
    mean: PerChannel = None,
    std: PerChannel = None,
    resize: int | None = None,
    crop: int | None = None,
    interpolation: str = "bilinear",
    sample_rate: int | None = None,
    labels: PathLike | Sequence[str] | None = None,
    top: int = 5,
    threads: int = 1,
    arithmetic: str | None = None,
) -> list[Inference]:
    """Run the model once for each image or array in `input`: files, folders or arrays.

    An image is stretched to the input, or with `resize` its shorter side gets that length and its centre is cut out,
    as a square of side `crop` if that is given. It is then normalised by `mean` and `std`, and quantised. An array must
    have the input's dtype. A .wav file must have the `sample_rate`, by default 16,000 Hz.
    """
    preprocessing = Preprocessing(mean, std, resize, crop, interpolation, sample_rate)
    return list(inferences(model, input, preprocessing, labels, top, threads, arithmetic))


def inferences(
    model: Model,
    input: Source,
    preprocessing: Preprocessing,
    labels: PathLike | Sequence[str] | None,
    top: int,
    threads: int,
    arithmetic: str | None,
) -> Iterator[Inference]:
    """The results of `run` one at a time, for a caller that does not keep them all."""
    require_model(model, "run")
    if top < 1:
        raise InputError(f"top must be at least 1, not {top}")
    graph = model.graph
    names = {} if labels is None else read_labels(labels, classes_of(graph))
    with Session(model, threads=threads, arithmetic=arithmetic) as session:
        for sample in track(read_samples(input, graph.inputs, preprocessing, keep_batches=True), "Running"):
            arrays = session.run(sample.arrays)
            rows = [
                Inference(f"{sample.origin}[{index}]", _by_name(graph, row), rank_classes(graph, row, names, top))
                for index, row in enumerate(_rows(graph, sample, arrays))
            ]
            if rows and all(row.classes for row in rows):
                yield from rows
            else:
                yield Inference(sample.origin, _by_name(graph, arrays), rank_classes(graph, arrays, names, top))


def _rows(graph: Graph, sample: Sample, arrays: Sequence[Array]) -> list[list[Array]]:
    """The output for each sample of a stack that an open batch took whole.

    The stack is not cut before the run, since an open first axis may be a sequence, whose steps depend on each other.
    """
    shapes = [value.type.open_shape for value in graph.inputs]
    batches = [
        array.shape[:1]
        for array, shape in zip(sample.arrays, shapes, strict=True)
        if shape and not isinstance(shape[0], int)
    ]
    if len(arrays) != 1 or arrays[0].shape[:1] not in batches:
        return []
    [output] = arrays
    return [[output[n : n + 1]] for n in range(len(output))] if len(output) > 1 else []


def _by_name(graph: Graph, arrays: Sequence[Array]) -> dict[str, Array]:
    outputs: dict[str, Array] = {}
    for index, (value, array) in enumerate(zip(graph.outputs, arrays, strict=True)):
        outputs[value.name if value.name and value.name not in outputs else f"{value.name}:{index}"] = array
    return outputs
