"""Running the installed Vela. It gets a process of its own, because some models abort it."""

from __future__ import annotations

import csv
import importlib.util
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from snugnet import formats
from snugnet.consumers.vela.patterns import COMPILED
from snugnet.errors import InputError, SnugnetError
from snugnet.files import write_bytes
from snugnet.targets.compiler import Compiled

_TIMEOUT_SECONDS = 600


def vela_command() -> list[str]:
    if importlib.util.find_spec("ethosu") is not None:
        return [sys.executable, "-m", "ethosu.vela"]
    if program := shutil.which("vela"):
        return [program]
    raise InputError("tuning needs Arm's Vela; install it with: pip install 'snugnet[vela]'")


def compile_in_vela(content: bytes, accelerator: str) -> Compiled | None:
    """Compile a .tflite file's bytes in Vela's default system. None if Vela refuses it, crashes or hangs."""
    command = [*vela_command(), "model.tflite", "--accelerator-config", accelerator, "--output-dir", "out"]
    with tempfile.TemporaryDirectory(prefix="snugnet-vela-") as folder:
        write_bytes(Path(folder, "model.tflite"), content)
        try:
            subprocess.run(command, cwd=folder, capture_output=True, timeout=_TIMEOUT_SECONDS, check=True)
            return _read_results(Path(folder, "out"))
        except (subprocess.SubprocessError, OSError, SnugnetError, StopIteration, KeyError):
            return None


def _read_results(folder: Path) -> Compiled:
    with next(folder.glob("*_summary_*.csv")).open(newline="") as stream:
        summary = next(csv.DictReader(stream))
    model = formats.load(next(folder.glob("*_vela.tflite")))
    operators = [op for graph in model.graphs() for op in graph]
    on_cpu = tuple(formats.type_name(op, model.format) for op in operators if op.kind != COMPILED)
    sram_bytes = round(float(summary["sram_memory_used"]) * 1024)
    return Compiled(on_cpu, len(operators) - len(on_cpu), int(float(summary["cycles_total"])), sram_bytes)
