from __future__ import annotations

import math
from dataclasses import asdict, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import snugnet
from snugnet.cli import options, output
from snugnet.errors import InputError

if TYPE_CHECKING:
    from snugnet.data.classes import Prediction
    from snugnet.ir import Array, Graph, Value
    from snugnet.jobs.run import Inference

_MOST_VALUES_SHOWN = 16


@click.command()
@options.model
@click.argument("further", metavar="--input FILE...", nargs=-1, type=options.PATH)
@click.option(
    "-i",
    "--input",
    "inputs",
    metavar="FILE...",
    type=options.PATH,
    multiple=True,
    help="Images, .npy or .npz files, or folders of them. For several inputs: a file for each, in order, or one .npz.",
)
@options.preprocessing
@click.option("--labels", type=options.PATH, help="A text file with a class's name on each line.")
@click.option("--top", type=click.IntRange(min=1), metavar="N", default=5, show_default=True, help="Classes to show.")
@click.option(
    "-o", "--output", "destination", type=options.OUTPUT, help="Save the outputs, as .npy or by name as .npz."
)
@options.threads
@options.arithmetic
@options.as_json
def command(
    source: Path,
    further: tuple[Path, ...],
    inputs: tuple[Path, ...],
    destination: Path | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Run MODEL on images or arrays, and show its top classes or its outputs.

    An image is stretched to the input, unless --resize or --crop. Without --mean and --std, an 8-bit input takes the
    pixels themselves (less 128 for int8) and a float input takes pixel / 127.5 - 1.
    """
    if not inputs and not further:
        raise click.UsageError("Missing option '--input'.")
    if len(inputs) > 1 and further:
        raise click.UsageError("Give --input before every file, or once before all of them.")
    from snugnet.data import Preprocessing
    from snugnet.data.arrays import check_array_file_name
    from snugnet.jobs.run import inferences

    model = snugnet.load(source)
    if destination is not None:
        check_array_file_name(destination, len(model.graph.outputs))
    # Nothing is printed until the outputs are saved, since the reader of a pipe may leave early.
    outputs, documents, texts = [], [], []
    preprocessing = Preprocessing(**{field.name: settings.pop(field.name) for field in fields(Preprocessing)})
    for result in inferences(model, [*inputs, *further], preprocessing, **settings):
        if destination is not None:
            outputs.append(result.outputs)
        if as_json:
            documents.append(_document(result))
        else:
            texts.append((result.input, result.classes, [] if result.classes else _rows(model.graph, result)))
    if destination is not None:
        _save(outputs, destination)
    if as_json:
        output.emit_json(documents)
    for origin, classes, rows in texts:
        if len(texts) > 1:
            output.heading(origin)
        if classes:
            show_classes(classes)
        else:
            output.table(["output", "type", "real values"], rows)


def show_classes(classes: list[Prediction]) -> None:
    rows = [(each.index, f"{each.score:.4f}", each.label or "") for each in classes]
    output.table(["class", "score", "label" if any(each.label for each in classes) else ""], rows, align=">>")


def _rows(graph: Graph, result: Inference) -> list[tuple[str, str, str]]:
    pairs = zip(graph.outputs, result.outputs.items(), strict=True)
    return [(name, f"{array.dtype}{list(array.shape)}", _summary(value, array)) for value, (name, array) in pairs]


def _summary(value: Value, array: Array) -> str:
    from snugnet.data.classes import real_values

    real = real_values(value, array)
    if real.size <= _MOST_VALUES_SHOWN:
        return " ".join(f"{number:.6g}" for number in real.flat)
    return f"{real.min():.6g} to {real.max():.6g}, mean {real.mean():.6g}"


def _document(result: Inference) -> dict[str, Any]:
    classes = [{**asdict(each), "score": each.score if math.isfinite(each.score) else None} for each in result.classes]
    outputs = [{"name": name, "dtype": str(a.dtype), "shape": a.shape} for name, a in result.outputs.items()]
    return {"input": result.input, "classes": classes, "outputs": outputs}


def _save(runs: list[dict[str, Array]], path: Path) -> None:
    """The outputs of several runs are joined on the batch axis."""
    import numpy as np

    from snugnet.data.arrays import write_arrays

    joined = {}
    for name in list(runs[0]):
        arrays = [outputs.pop(name) for outputs in runs]
        if len({array.shape[1:] for array in arrays}) > 1:
            raise InputError(f"output {name!r} differs in shape between the inputs; save one run at a time")
        joined[name] = arrays[0] if len(arrays) == 1 else np.concatenate([np.atleast_1d(array) for array in arrays])
    write_arrays(path, joined)
