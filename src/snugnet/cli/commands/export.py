"""snugnet export"""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import click

import snugnet
from snugnet import files
from snugnet.cli import options, output


@click.command("export")
@options.model
@click.option(
    "-o", "--output", "directory", type=options.OUTPUT_FOLDER, required=True, help="The directory to write to."
)
@click.option("--cpu", required=True, help="For instance host, cortex-m4, cortex-m55, cortex-m33+nodsp or cortex-a76.")
@click.option("--name", default="model", show_default=True, help="Names the two files, and starts every symbol.")
@click.option(
    "--float-abi",
    type=click.Choice(["soft", "softfp", "hard"]),
    help="On Cortex-M, the -mfloat-abi of your program. The default is hard where the core can have an FPU.",
)
@options.arithmetic
@options.as_json
def command(source: Path, directory: Path, as_json: bool, **settings: Any) -> None:
    """Compile MODEL to an object file and a C header, which need no interpreter, heap or library."""
    for suffix in (".o", ".h"):
        if os.path.lexists(path := directory / f"{settings['name']}{suffix}"):
            files.reserve(path)
    exported = snugnet.export(snugnet.load(source), **settings)
    paths = exported.paths(directory)
    exported.save(directory)
    if as_json:
        output.emit_json(exported.to_json())
    else:
        output.say(exported)
        output.say(f"wrote {paths[0]} and {paths[1]}")
