"""snugnet optimize"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from snugnet.cli import cutting, options
from snugnet.cli.rewriting import rewrite_file


@click.command("optimize", cls=cutting.Command)
@options.model
@options.output
@cutting.outputs
@options.target
@options.prefer
@options.npu_fitting
@click.option("--unroll", is_flag=True, help="Write out the loops of fixed count, as an NPU target does by itself.")
@options.approximation
@options.preprocessing
@options.as_json
def command(source: Path, destination: Path, as_json: bool, **choices: Any) -> None:
    """Fold the pads and constants of MODEL, fit it to a target, verify the result, and only then write it."""
    from snugnet.jobs.optimize import optimize

    rewrite_file(source, destination, lambda model: optimize(model, **choices), as_json)
