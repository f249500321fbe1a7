"""Running a model on files, and saying what came out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from snugnet.errors import InputError
from snugnet.files import PathLike
from snugnet.ir import Array, Model
from snugnet.jobs.arguments import require_model
from snugnet.jobs.data import Normalisation, PerChannel, Source, read_labels, read_samples
from snugnet.jobs.run.classes import Prediction, class_count, rank_classes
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
    labels: PathLike | Sequence[str] | None = None,
    top: int = 5,
    threads: int = 1,
    arithmetic: str | None = None,
) -> list[Inference]:
    """Run the model once for each image or array in `input`: files, folders or arrays.

    An image is resized, normalised by `mean` and `std`, and quantised. An array must have the input's dtype.
    """
    require_model(model, "run")
    if top < 1:
        raise InputError(f"top must be at least 1, not {top}")
    graph = model.graph
    if isinstance(labels, Sequence) and not isinstance(labels, str):
        names = dict(enumerate(labels))
    else:
        names = {} if labels is None else read_labels(labels, class_count(graph))
    results = []
    with Session(model, threads=threads, arithmetic=arithmetic) as session:
        for sample in track(read_samples(input, graph.inputs, Normalisation(mean, std), keep_batches=True), "Running"):
            arrays = session.run(sample.arrays)
            outputs: dict[str, Array] = {}
            for index, (value, array) in enumerate(zip(graph.outputs, arrays, strict=True)):
                outputs[value.name if value.name and value.name not in outputs else f"{value.name}:{index}"] = array
            results.append(Inference(sample.origin, outputs, rank_classes(graph, arrays, names, top)))
    return results
