"""A compiler and runtime for quantised convolutional networks on edge hardware.

Each public name is imported on first use, so that a command pays only for what it runs.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from snugnet.errors import SnugnetError as SnugnetError

if TYPE_CHECKING:
    from snugnet import targets as targets
    from snugnet.formats import load as load
    from snugnet.formats import save as save
    from snugnet.formats.torch.capture import from_torch as from_torch
    from snugnet.ir import Model as Model
    from snugnet.jobs.bench import bench as bench
    from snugnet.jobs.compile import compile as compile
    from snugnet.jobs.convert import convert as convert
    from snugnet.jobs.demo import demo as demo
    from snugnet.jobs.evaluate import evaluate as evaluate
    from snugnet.jobs.export import export as export
    from snugnet.jobs.optimize import optimize as optimize
    from snugnet.jobs.quantize import quantize as quantize
    from snugnet.jobs.report import report as report
    from snugnet.jobs.run import run as run
    from snugnet.jobs.unfold import unfold as unfold
    from snugnet.jobs.verify import verify as verify
    from snugnet.runtime import Session as Session

__version__ = "0.1.0"

_HOMES = {
    "Model": "ir",
    "Session": "runtime",
    "load": "formats",
    "save": "formats",
    "from_torch": "formats.torch.capture",
    "run": "jobs.run",
    "report": "jobs.report",
    "bench": "jobs.bench",
    "demo": "jobs.demo",
    "evaluate": "jobs.evaluate",
    "export": "jobs.export",
    "optimize": "jobs.optimize",
    "quantize": "jobs.quantize",
    "unfold": "jobs.unfold",
    "verify": "jobs.verify",
    "convert": "jobs.convert",
    "compile": "jobs.compile",
}

__all__ = ["SnugnetError", "targets"]
__all__.extend(_HOMES)


def __getattr__(name: str) -> object:
    if name == "targets":
        # The package of that name is also the function.
        return import_module("snugnet.targets")
    if name not in _HOMES:
        raise AttributeError(f"module 'snugnet' has no attribute {name!r}")
    globals()[name] = found = getattr(import_module(f"snugnet.{_HOMES[name]}"), name)
    return found


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
