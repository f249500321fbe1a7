"""The arguments and options that several commands share, as decorators. The parameter's name follows each."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from snugnet import files
from snugnet.cli import completion

_Command = TypeVar("_Command", bound=Callable[..., Any])


class _Path(click.Path):
    def __init__(self, declare: Callable[[Path], None]) -> None:
        super().__init__(readable=False)
        self._declare = declare

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        is_completing = ctx is not None and ctx.resilient_parsing
        if not is_completing:
            self._declare(Path(value))
        return Path(value)


PATH = _Path(files.note_read)
"""A file or folder to read. Not checked here: whatever opens it says what is wrong with it."""
OUTPUT = _Path(files.reserve)
"""A file to write. Before the work it is refused if it cannot be written, and as soon as the command reads it."""
OUTPUT_FOLDER = _Path(files.reserve_folder)


class _Numbers(click.ParamType):  # type: ignore[type-arg]
    name = "n[,n,n]"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[float, ...]:
        try:
            return tuple(float(part) for part in value.strip("[]() ").replace(",", " ").split())
        except ValueError:
            self.fail(f"{value!r} is not a number, or numbers with commas between.", param, ctx)


model = click.argument("source", metavar="MODEL", type=PATH)
"""source: Path"""

output = click.option("-o", "--output", "destination", type=OUTPUT, required=True, help="The file to write.")
"""destination: Path"""

as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
"""as_json: bool"""

target = click.option(
    "--target",
    default="cpu",
    show_default=True,
    shell_complete=completion.targets,
    help="A name from 'snugnet targets', or a TOML file.",
)
"""target: str"""

prefer = click.option(
    "--prefer",
    type=click.Choice(["speed", "memory"]),
    default="speed",
    show_default=True,
    help="With 'memory', kernels grow by zero taps where that removes a pad.",
)
"""prefer: str"""

require_npu = click.option("--require-npu", is_flag=True, help="Exit with 1 if any operator stays on the CPU.")
"""require_npu: bool"""


def npu_fitting(command: _Command) -> _Command:
    """tune, quantized_io, align_channels and require_npu: bool, and vela_config, system_config and memory_mode"""
    for flag, kind, text in (
        ("--memory-mode", str, "A Memory_Mode of that configuration, such as Shared_Sram."),
        ("--system-config", str, "A System_Config of that configuration."),
        ("--vela-config", PATH, "Your board's .ini file for Vela, when it is run. The default is Vela's own."),
    ):
        command = click.option(flag, type=kind, metavar="FILE" if kind is PATH else "NAME", help=text)(command)
    flags = {
        "--align-channels": "Pad each convolution's channels to the target's multiple.",
        "--quantized-io": "Drop the quantise and dequantise at the model's ends. This changes its interface.",
        "--tune": "Try the rewrites in the installed Vela, and keep the best.",
    }
    command = require_npu(command)
    for flag, text in flags.items():
        command = click.option(flag, is_flag=True, help=text)(command)
    return command


def approximation(command: _Command) -> _Command:
    """approximate: bool, input: tuple[Path, ...] | None"""
    command = click.option(
        "-i",
        "--input",
        metavar="DATA",
        type=PATH,
        multiple=True,
        callback=lambda ctx, param, paths: paths or None,
        help="Images or arrays on which to measure what --approximate changes, instead of noise. May be repeated.",
    )(command)
    text = "Allow rewrites that change numbers: bilinear resizes, batch norms and float tails."
    return click.option("--approximate", is_flag=True, help=text)(command)


threads = click.option(
    "--threads", type=click.IntRange(min=1), metavar="N", default=1, show_default=True, help="Threads for one run."
)
"""threads: int"""

arithmetic = click.option(
    "--arithmetic",
    type=click.Choice(["integer", "float"]),
    help="Round as TFLite Micro does (the default for .tflite), or as ONNX Runtime does (the default for .onnx).",
)
"""arithmetic: str | None"""

_PREPROCESSING = [
    click.option(
        "--mean",
        type=_Numbers(),
        help="An image becomes (pixel - mean) / std, with pixels from 0 to 255. One number, or one for each channel.",
    ),
    click.option(
        "--std",
        type=_Numbers(),
        help="See --mean. If no mean is above 1 and every std is below 1, pixels run from 0 to 1, as in torchvision.",
    ),
    click.option(
        "--resize",
        type=int,
        metavar="N",
        help="Resize an image's shorter side to N and cut out its centre, instead of stretching it to the input.",
    ),
    click.option("--crop", type=int, metavar="N", help="The side of that centre. By default it is the input's size."),
    click.option(
        "--interpolation",
        type=click.Choice(["bilinear", "bicubic", "nearest"]),
        default="bilinear",
        show_default=True,
        help="How images are resized.",
    ),
    click.option("--sample-rate", type=int, metavar="HZ", help="The rate that .wav files must have. By default 16000."),
]


def preprocessing(command: _Command) -> _Command:
    """mean and std: tuple[float, ...] | None, resize, crop and sample_rate: int | None, interpolation: str"""
    for option in reversed(_PREPROCESSING):
        command = option(command)
    return command
