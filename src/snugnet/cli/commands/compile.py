"""snugnet compile"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from snugnet.cli import converting, cutting
from snugnet.cli.rewriting import rewrite_file
from snugnet.cli.sizes import parse_size
from snugnet.errors import InputError


@click.command("compile", cls=cutting.Command)
@converting.all_options
@click.option(
    "--sram",
    metavar="SIZE",
    callback=parse_size,
    help="Search for the fewest cycles within this much SRAM: bytes, or KiB and MiB as in 400K and 1.5M.",
)
def command(source: Path, destination: Path, as_json: bool, **choices: Any) -> None:
    """Optimise MODEL, compile it with the installed Vela, emulate the result against MODEL, and only then write it.

    Exits with 1 if no form of the model is compiled rightly, or if none fits in --sram.
    """
    from snugnet.jobs.compile import compile

    if destination.suffix.lower() != ".tflite":
        raise InputError(f"the name {destination} must end in .tflite, which is what Vela writes")
    rewrite_file(source, destination, lambda model: compile(model, **choices), as_json, converts=True)


command.params = [param for param in command.params if param.name != "opset"]
next(param for param in command.params if param.name == "target").default = "ethos-u55-128"
