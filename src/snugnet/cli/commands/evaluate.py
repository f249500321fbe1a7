"""snugnet evaluate"""

from __future__ import annotations

from dataclasses import fields
from decimal import Decimal
from pathlib import Path
from typing import Any

import click

from snugnet import files
from snugnet.cli import options, output


class _Share(click.ParamType):  # type: ignore[type-arg]
    name = "share"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            # In decimals, so that 57% is the very number that 57 of 100 gives.
            return float(Decimal(value[:-1]) / 100 if value.endswith("%") else Decimal(value))
        except (ArithmeticError, ValueError):
            self.fail(f"{value!r} is not a share, such as 0.75 or 75%.", param, ctx)


@click.command("evaluate")
@options.model
@click.argument("data", type=options.PATH)
@click.argument("truth", metavar="[LABELS]", type=options.PATH, required=False)
@click.option("--against", metavar="MODEL", type=options.PATH, help="A model to compare with, such as the float one.")
@click.option("--labels", type=options.PATH, help="A text file with the name of one of MODEL's classes on each line.")
@click.option("--label-offset", type=int, metavar="N", default=0, help="Add N to each class number in DATA.")
@click.option("--scores", metavar="OUTPUT", help="The output that holds the classes, if there are several.")
@options.preprocessing
@click.option("--min-top1", type=_Share(), help="Exit with 1 below this share, such as 0.75 or 75%.")
@click.option("--min-top5", type=_Share(), help="The same for top-5.")
@click.option("--min-iou", type=_Share(), help="The same for the mean IoU.")
@click.option("--min-agreement", type=_Share(), help="The same for the agreement with the other model.")
@click.option("--min-snr", type=float, metavar="DB", help="The same for each output's signal-to-noise ratio.")
@click.option("--max-drop", type=_Share(), help="Exit with 1 if top-1 or mean IoU is further below the other model's.")
@click.option("--max-unreadable", type=int, metavar="N", help="Exit with 1 above this. With any threshold it is 0.")
@click.option("-j", "--jobs", type=int, metavar="N", default=1, show_default=True, help="Processes that run the model.")
@options.threads
@options.arithmetic
@options.as_json
@click.option("--html", type=options.OUTPUT, help="Also write a page with charts.")
def command(
    source: Path, data: Path, truth: Path | None, against: Path | None, as_json: bool, html: Path | None, **choices: Any
) -> None:
    """Measure the accuracy of MODEL on DATA, and how far it agrees with another model.

    DATA is a folder with a folder for each class, a folder with 'images' and 'masks', a text file that lists files and
    their labels or masks, or a .npz of inputs and 'labels'. With LABELS it is a folder that such a list or a folder of
    masks follows, or a .npy of inputs that a .npy of labels follows. With --against it needs no labels.
    """
    from snugnet.data import Preprocessing
    from snugnet.formats import load
    from snugnet.jobs.evaluate import Thresholds, measure

    preprocessing = Preprocessing(**{field.name: choices.pop(field.name) for field in fields(Preprocessing)})
    thresholds = Thresholds(**{field.name: choices.pop(field.name) for field in fields(Thresholds)})
    models = [load(path) for path in (source, against) if path]
    scores = measure(models, data if truth is None else (data, truth), preprocessing, thresholds, **choices)
    if html is not None:
        files.write_bytes(html, scores.to_html(source.name, against.name if against else "").encode())
    if as_json:
        output.emit_json(scores.to_json() | {"failures": thresholds.failures(scores)})
    else:
        output.say(f"{scores}\n\nWrote {html}." if html else scores)
    for line in scores.warnings:
        output.warn(line)
    thresholds.require(scores)
