"""Running the installed Vela. It gets a process of its own, because some models abort it."""

from __future__ import annotations

import csv
import importlib.util
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from snugnet import formats
from snugnet.consumers.vela.patterns import COMPILED
from snugnet.errors import InputError, SnugnetError, VerificationError
from snugnet.files import write_bytes
from snugnet.files.temporary import temporary_folder
from snugnet.ir import Model
from snugnet.targets.board import Board
from snugnet.targets.compiler import Compiled

_TIMEOUT_SECONDS = 600
_LONGEST_MESSAGE = 200
_BOARD_ERRORS = re.compile(r"ConfigOptionError|CliOptionError|_get_vela_config")


class VelaFailed(VerificationError):
    """Vela refuses a model, crashes or hangs."""


@dataclass(frozen=True)
class VelaSettings:
    """`arena_bytes` is the SRAM that Vela aims at. With `for_size` it needs as little as it can.

    `on_cpu` are TFLite's names of the kinds of operator that it must leave alone.
    """

    accelerator: str
    board: Board | None = None
    arena_bytes: int | None = None
    for_size: bool = False
    on_cpu: tuple[str, ...] = ()

    @property
    def schedule_flags(self) -> list[str]:
        limit = [] if self.arena_bytes is None else ["--arena-cache-size", str(self.arena_bytes)]
        return [*limit, *(["--optimise", "Size"] if self.for_size else [])]

    @property
    def flags(self) -> list[str]:
        flags = ["--accelerator-config", self.accelerator, *self.schedule_flags]
        if self.board is not None:
            flags += [f"--system-config={self.board.system_config}", f"--memory-mode={self.board.memory_mode}"]
        return [*flags, *(["--ignore-ops", ",".join(self.on_cpu)] if self.on_cpu else [])]


@dataclass(frozen=True)
class Build:
    settings: VelaSettings
    model: Model
    figures: Compiled


def vela_command() -> list[str]:
    if importlib.util.find_spec("ethosu") is not None:
        return [sys.executable, "-m", "ethosu.vela"]
    if program := shutil.which("vela"):
        return [program]
    raise InputError("compiling and tuning need Arm's Vela; install it with: pip install 'snugnet[vela]'")


def run_vela(content: bytes, settings: VelaSettings) -> Build:
    """Compile a .tflite file's bytes. Raises VelaFailed, or InputError if it is the board that Vela refuses."""
    arguments = ["model.tflite", *settings.flags, "--output-dir", "out"]
    with temporary_folder() as folder:
        write_bytes(folder / "model.tflite", content)
        if settings.board is not None and settings.board.config is not None:
            write_bytes(folder / "board.ini", settings.board.config.encode())
            arguments += ["--config", "board.ini"]
        status, printed = execute(arguments, folder)
        if status and settings.board is not None and _BOARD_ERRORS.search(printed):
            raise InputError(f"Vela refuses {settings.board}: {_last_words(printed)}")
        if status:
            raise VelaFailed(
                f"Vela is ended by signal {-status}" if status < 0 else f"Vela fails: {_last_words(printed)}"
            )
        try:
            return _read_results(folder / "out", settings)
        except (OSError, SnugnetError, StopIteration, KeyError) as error:
            raise VelaFailed(f"Vela leaves no file that can be read: {error or _last_words(printed)}") from None


def compile_in_vela(content: bytes, accelerator: str, board: Board | None = None) -> Compiled | None:
    """Vela's figures for its own schedule, or None if it fails."""
    try:
        return run_vela(content, VelaSettings(accelerator, board)).figures
    except VelaFailed:
        return None


def execute(arguments: list[str], folder: Path) -> tuple[int, str]:
    """Vela's exit status, and what it printed."""
    try:
        done = subprocess.run(
            [*vela_command(), *arguments], cwd=folder, capture_output=True, timeout=_TIMEOUT_SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        raise VelaFailed(f"Vela has not finished after {_TIMEOUT_SECONDS} seconds") from None
    except OSError as error:
        raise InputError(f"cannot run Vela: {error.strerror}") from None
    return done.returncode, (done.stdout + done.stderr).decode(errors="replace")


def _last_words(printed: str) -> str:
    lines = [line.strip() for line in printed.splitlines() if line.strip()] or ["it gives no reason"]
    line = next((line for line in reversed(lines) if "Error" in line), lines[-1])
    return re.sub(r"^[\w.]*Error: ", "", line)[:_LONGEST_MESSAGE]


def _read_results(folder: Path, settings: VelaSettings) -> Build:
    with next(folder.glob("*_summary_*.csv")).open(newline="") as stream:
        summary = next(csv.DictReader(stream))
    model = formats.parse(next(folder.glob("*_vela.tflite")).read_bytes(), None)
    operators = [op for graph in model.graphs() for op in graph]
    on_cpu = tuple(formats.type_name(op, model.format) for op in operators if op.kind != COMPILED)
    sram_bytes = round(float(summary["sram_memory_used"]) * 1024)
    figures = Compiled(on_cpu, len(operators) - len(on_cpu), int(float(summary["cycles_total"])), sram_bytes)
    return Build(settings, model, figures)
