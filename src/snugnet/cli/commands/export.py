"""snugnet export"""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import click

import snugnet
from snugnet import files
from snugnet.cli import completion, cutting, options, output
from snugnet.cli.sizes import parse_size


def _sections(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    """A name by itself is for both parts, unless one has a name of its own."""
    pairs = [text.rpartition("=")[::2] for text in given]
    both = {part: name for own, name in pairs if not own for part in ("weights", "code")}
    return both | {part: name for part, name in pairs if part}


@click.command("export", cls=cutting.Command)
@options.model
@click.option(
    "-o", "--output", "directory", type=options.OUTPUT_FOLDER, required=True, help="The directory to write to."
)
@click.option(
    "--cpu",
    required=True,
    shell_complete=completion.cpus,
    help="For instance host, cortex-m4, cortex-m55, cortex-m33+nodsp or rv32imc.",
)
@click.option("--name", default="model", show_default=True, help="Names the two files, and starts every symbol.")
@click.option(
    "--float-abi",
    type=click.Choice(["soft", "softfp", "hard"]),
    help="How your program passes floats. The default is hard where the core can have an FPU.",
)
@cutting.outputs
@options.arithmetic
@click.option(
    "--prefer",
    type=click.Choice(["speed", "balance", "memory"]),
    default="balance",
    show_default=True,
    help="The fewest instructions, the least RAM, or a few more instructions for much less RAM.",
)
@click.option(
    "--ram",
    metavar="SIZE",
    callback=parse_size,
    help="Take the fastest plan whose arena, state, inputs and outputs fit: bytes, or KiB and MiB as in 64K and 1.5M.",
)
@click.option(
    "--io-in-arena", is_flag=True, help="Keep the inputs and outputs in the arena. A run overwrites the inputs."
)
@click.option("--self-test", is_flag=True, help="Add a stored input, its answer, and a function that compares them.")
@click.option("--hooks", is_flag=True, help="Call two functions of yours around each layer.")
@click.option(
    "--section",
    multiple=True,
    metavar="[weights=|code=]NAME",
    callback=_sections,
    help="The linker section for the weights, for the code, or for both.",
)
@click.option(
    "--package",
    type=click.Choice(["cmake", "zephyr", "arduino", "platformio"]),
    help="Lay the directory out as a library for this build.",
)
@options.as_json
def command(source: Path, directory: Path, as_json: bool, **settings: Any) -> None:
    """Compile MODEL to an object file and a C header, which need no interpreter, heap or library."""
    for suffix in (".o", ".h"):
        if os.path.lexists(path := directory / f"{settings['name']}{suffix}"):
            files.reserve(path)
    exported = snugnet.export(snugnet.load(source), **settings)
    *paths, last = exported.paths(directory)
    exported.save(directory)
    if as_json:
        output.emit_json(exported.to_json())
    else:
        output.say(exported)
        output.say(f"wrote {', '.join(map(str, paths))} and {last}")
