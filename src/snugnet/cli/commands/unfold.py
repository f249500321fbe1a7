"""snugnet unfold"""

from __future__ import annotations

from pathlib import Path

import click

from snugnet.cli import options
from snugnet.cli.rewriting import rewrite_file


@click.command("unfold")
@options.model
@options.output
@click.option("--dilation", is_flag=True, help="Also turn dilation into space-to-batch and batch-to-space (TFLite).")
@options.as_json
def command(source: Path, destination: Path, dilation: bool, as_json: bool) -> None:
    """Make the padding of every convolution and pool in MODEL an explicit pad."""
    from snugnet.jobs.unfold import unfold

    rewrite_file(source, destination, lambda model: unfold(model, dilation=dilation), as_json)
