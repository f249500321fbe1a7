"""snugnet verify"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from snugnet.cli import options, output
from snugnet.errors import VerificationError


@click.command("verify")
@click.argument("first", metavar="A", type=options.PATH)
@click.argument("second", metavar="B", type=options.PATH)
@click.option(
    "-i",
    "--input",
    "files",
    type=options.PATH,
    multiple=True,
    help="Your own inputs: a .npy, a .npz, an image or a folder. May be repeated.",
)
@options.preprocessing
@click.option("--runs", type=int, metavar="N", default=4, show_default=True, help="How many inputs to make up.")
@click.option("--seed", type=int, metavar="N", default=0, show_default=True, help="The seed of those inputs.")
@click.option(
    "--tolerance",
    type=float,
    default=1e-4,
    show_default=True,
    help="For floats, as a share of the value plus its tensor's root mean square. Integers must be equal.",
)
@click.option(
    "--with",
    "runtime",
    type=click.Choice(["litert", "micro", "onnxruntime"]),
    help="Run both models in this installed runtime, not in snugnet's reference.",
)
@options.as_json
def command(first: Path, second: Path, files: tuple[Path, ...], as_json: bool, **choices: Any) -> None:
    """Exit with 0 if models A and B agree, and with 1 and the first differing tensor if not."""
    from snugnet.formats import load
    from snugnet.jobs.verify import verify

    verification = verify(load(first), load(second), input=files or None, **choices)
    if as_json:
        output.emit_json(verification.to_json())
    elif verification.agrees:
        output.say(verification)
    if not verification.agrees:
        raise VerificationError(f"the models differ: {verification.difference}")
