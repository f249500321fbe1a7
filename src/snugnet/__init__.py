"""A compiler and runtime for quantised neural networks on edge hardware.

Each public name is imported on first use, so that a command pays only for what it runs.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from snugnet.errors import SnugnetError as SnugnetError

if TYPE_CHECKING:
    from snugnet import targets as targets
    from snugnet.exporter.result import Exported as Exported
    from snugnet.formats import load as load
    from snugnet.formats import save as save
    from snugnet.formats.torch.capture import from_torch as from_torch
    from snugnet.ir import Model as Model
    from snugnet.jobs.bench import Benchmark as Benchmark
    from snugnet.jobs.bench import bench as bench
    from snugnet.jobs.cache import CacheUsage as CacheUsage
    from snugnet.jobs.cache import cache as cache
    from snugnet.jobs.compile import compile as compile
    from snugnet.jobs.compile.summary import CompilationSummary as CompilationSummary
    from snugnet.jobs.compile.summary import CompiledModel as CompiledModel
    from snugnet.jobs.convert import convert as convert
    from snugnet.jobs.convert.summary import ConversionSummary as ConversionSummary
    from snugnet.jobs.convert.summary import Converted as Converted
    from snugnet.jobs.demo import Demo as Demo
    from snugnet.jobs.demo import demo as demo
    from snugnet.jobs.evaluate import Evaluation as Evaluation
    from snugnet.jobs.evaluate import evaluate as evaluate
    from snugnet.jobs.export import export as export
    from snugnet.jobs.optimize import optimize as optimize
    from snugnet.jobs.optimize.summary import Rewritten as Rewritten
    from snugnet.jobs.optimize.summary import Summary as Summary
    from snugnet.jobs.quantize import quantize as quantize
    from snugnet.jobs.report import Report as Report
    from snugnet.jobs.report import report as report
    from snugnet.jobs.run import Inference as Inference
    from snugnet.jobs.run import run as run
    from snugnet.jobs.unfold import unfold as unfold
    from snugnet.jobs.verify import verify as verify
    from snugnet.plan.image import TensorInfo as TensorInfo
    from snugnet.runtime import Session as Session
    from snugnet.runtime.inspection import LayerTime as LayerTime
    from snugnet.targets.target import Target as Target
    from snugnet.verification.verdict import Verification as Verification

__version__ = "0.3.0"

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
    "cache": "jobs.cache",
    "Benchmark": "jobs.bench",
    "CacheUsage": "jobs.cache",
    "CompilationSummary": "jobs.compile.summary",
    "CompiledModel": "jobs.compile.summary",
    "ConversionSummary": "jobs.convert.summary",
    "Converted": "jobs.convert.summary",
    "Demo": "jobs.demo",
    "Evaluation": "jobs.evaluate",
    "Exported": "exporter.result",
    "Inference": "jobs.run",
    "LayerTime": "runtime.inspection",
    "Report": "jobs.report",
    "Rewritten": "jobs.optimize.summary",
    "Summary": "jobs.optimize.summary",
    "TensorInfo": "plan.image",
    "Target": "targets.target",
    "Verification": "verification.verdict",
}

__all__ = ["SnugnetError", "targets"]
# A star import must not hide Python's own `compile`.
__all__.extend(name for name in _HOMES if name != "compile")


def __getattr__(name: str) -> object:
    if name == "targets":
        # The package of that name is also the function.
        return import_module("snugnet.targets")
    if name not in _HOMES:
        raise AttributeError(f"module 'snugnet' has no attribute {name!r}")
    globals()[name] = found = getattr(import_module(f"snugnet.{_HOMES[name]}"), name)
    return found


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, *_HOMES})
