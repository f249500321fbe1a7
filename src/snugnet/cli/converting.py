"""The options and the body of the commands that convert a model."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from snugnet.cli import cutting, options
from snugnet.cli.rewriting import rewrite_file
from snugnet.errors import InputError

_Shapes = tuple[int, ...] | dict[str, tuple[int, ...]] | None


def _parse_shapes(ctx: click.Context, param: click.Parameter, entries: tuple[str, ...]) -> _Shapes:
    shapes = {}
    for entry in entries:
        name, _, text = entry.rpartition("=")
        sizes = re.split(r"[,x×\s]+", text.strip("[](), "))
        if not all(size.isdecimal() for size in sizes):
            raise click.BadParameter(f"{entry!r} is not a shape such as 1,3,224,224 or image=1,3,224,224.")
        shapes[name] = tuple(map(int, sizes))
    if len(shapes) < len(entries) or ("" in shapes and len(shapes) > 1):
        raise click.BadParameter("give one shape, or a named one for each input.")
    return shapes.get("", shapes or None)


_OPTIONS: list[Callable[[Any], Any]] = [
    options.model,
    options.output,
    cutting.outputs,
    click.option(
        "--keep-io-layout", is_flag=True, help="Leave the images that a .tflite takes and gives channels-first."
    ),
    click.option(
        "--input-shape",
        metavar="[NAME=]N,C,H,W",
        multiple=True,
        callback=_parse_shapes,
        help="Fix an input's open sizes, in the layout of MODEL. In a .tflite an open batch is otherwise 1.",
    ),
    click.option("--opset", type=int, help="The opset of an .onnx file. By default an ONNX model keeps its own."),
    click.option(
        "--calibration",
        metavar="DATA",
        type=options.PATH,
        help="Sample inputs to quantise by: a folder of images, or a .npy or .npz stacked on the batch axis.",
    ),
    options.preprocessing,
    click.option(
        "--ranges",
        type=click.Choice(["auto", "minmax", "percentile", "mse"]),
        default="auto",
        show_default=True,
        help="How calibration chooses each tensor's range. 'auto' keeps the one with the least noise in the outputs.",
    ),
    click.option("--percentile", type=float, default=99.99, show_default=True, help="For '--ranges percentile'."),
    click.option("--keep-float", metavar="LAYER", multiple=True, help="A layer not to quantise. Wildcards work."),
    click.option(
        "--precision",
        type=click.Choice(["int8", "int16", "mixed"]),
        default="int8",
        show_default=True,
        help="Of the activations. 'mixed' gives 16 bits to the fewest layers that bring the outputs near to float.",
    ),
    click.option("--weight-bits", type=int, metavar="8|4", default=8, show_default=True, help="Of the weights."),
    click.option(
        "--min-snr", type=float, metavar="DB", help="Exit with 1 if any part of an output has more noise than this."
    ),
    options.target,
    options.prefer,
    options.npu_fitting,
    options.approximation,
    options.as_json,
]


def all_options(command: Callable[..., None]) -> Callable[..., None]:
    """source, destination, as_json, and the keywords of `snugnet.convert`."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def convert_file(source: Path, destination: Path, as_json: bool, **choices: Any) -> None:
    from snugnet.formats import SUFFIXES
    from snugnet.jobs.convert import convert

    format = SUFFIXES.get(destination.suffix.lower())
    if format not in ("tflite", "onnx"):
        raise InputError(f"the name {destination} must end in .tflite or .onnx, to say which format to write")
    rewrite_file(source, destination, lambda model: convert(model, format=format, **choices), as_json, converts=True)
