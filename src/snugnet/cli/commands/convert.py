"""snugnet convert"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from snugnet.cli import converting, cutting


@click.command("convert", cls=cutting.Command)
@converting.all_options
def command(source: Path, destination: Path, as_json: bool, **choices: Any) -> None:
    """Convert MODEL to the format that the output's extension names: .tflite or .onnx.

    The result is verified and optimised before it is written. With --calibration, a float model is quantised to int8.
    """
    converting.convert_file(source, destination, as_json, **choices)
