"""snugnet quantize"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from snugnet.cli import converting, cutting


@click.command("quantize", cls=cutting.Command)
@converting.all_options
def command(source: Path, destination: Path, as_json: bool, **choices: Any) -> None:
    """Quantise the float MODEL to integers, by the samples in --calibration.

    The output's extension chooses full-integer .tflite or QDQ .onnx. Each layer's signal-to-noise ratio is reported.
    """
    if choices["calibration"] is None:
        raise click.UsageError("Missing option '--calibration'.")
    converting.convert_file(source, destination, as_json, **choices)
