"""Compiling a model for an Ethos-U with Vela, and proving the result in the emulator."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

from snugnet.errors import InputError, VerificationError
from snugnet.files import PathLike
from snugnet.ir import Model
from snugnet.jobs.arguments import require_model
from snugnet.jobs.compile.attempts import Attempt, DoesNotFit, Search
from snugnet.jobs.compile.summary import CompilationSummary, CompiledModel, SramTrade
from snugnet.jobs.convert import convert
from snugnet.jobs.optimize import Rewritten
from snugnet.jobs.verify import verify
from snugnet.targets import Target, TargetLike, find_target
from snugnet.targets.compilers import vela_for
from snugnet.targets.ethos_u.boards import default_board, on_board
from snugnet.targets.ethos_u.sram import frontier
from snugnet.targets.ethos_u.streams import is_compiled
from snugnet.verification.whole import interface_difference

__all__ = ["CompilationSummary", "CompiledModel", "compile"]


def compile(
    model: Model,
    *,
    target: TargetLike = "ethos-u55-128",
    sram: int | None = None,
    vela_config: PathLike | None = None,
    system_config: str | None = None,
    memory_mode: str | None = None,
    **options: Any,
) -> CompiledModel:
    """Optimise the model, run the installed Vela, and emulate its output against the model, which stays as it is.

    With `sram`, in bytes, Vela's options are searched for the fewest cycles that fit. `vela_config` is an .ini file for
    your board, and `system_config` and `memory_mode` are sections in it. The other `options` are those of `convert`.

    Raises VerificationError, and returns nothing, if no form of the model is compiled rightly, or if none fits.
    """
    require_model(model, "compile")
    chosen = on_board(find_target(target), vela_config, system_config, memory_mode)
    vela = vela_for(chosen)
    _check_arguments(model, sram, options)
    vela.require_installed()
    # Each further form reads these again. They are copied since a generator may refill one array.
    options |= {name: list(map(deepcopy, given)) for name, given in options.items() if isinstance(given, Iterator)}
    converted = convert(model, format="tflite", target=chosen, **options)
    form = Rewritten(converted.model, converted.report.optimization)
    is_comparable = model.format == "tflite" and not interface_difference(model.graph, form.model.graph)
    is_changed = options.get("approximate") or any(options.get(name) is not None for name in ("calibration", "outputs"))

    def optimise(target: Target, **changes: Any) -> Rewritten:
        again = convert(model, format="tflite", target=target, **options | changes)
        return Rewritten(again.model, again.report.optimization)

    search = Search(model if is_comparable and not is_changed else None, chosen, sram, optimise, verify)
    attempt = _fitted(search, form, optimise)
    if options.get("require_npu") and (left := attempt.build.figures.cpu_operators):
        raise VerificationError(f"Vela leaves {', '.join(dict.fromkeys(left))} on the CPU of {chosen.name}")
    preparation = attempt.form.report
    if model.format != "tflite" or options.get("calibration") is not None:
        return CompiledModel(
            attempt.build.model, _summary(search, attempt, replace(converted.report, optimization=preparation))
        )
    return CompiledModel(attempt.build.model, _summary(search, attempt, preparation))


def _check_arguments(model: Model, sram: int | None, options: dict[str, Any]) -> None:
    if sram is not None and (isinstance(sram, bool) or not isinstance(sram, int) or sram <= 0):
        raise InputError(f"sram must be a whole number of bytes above 0, not {sram!r}")
    known = inspect.signature(convert).parameters.keys() - {"model", "format", "opset"}
    if unknown := next((name for name in options if name not in known), None):
        raise TypeError(f"compile() got an unexpected keyword argument {unknown!r}")
    if is_compiled(model):
        raise InputError("Vela has compiled this model already; give the file that it was compiled from")


def _fitted(search: Search, form: Rewritten, optimise: Callable[..., Rewritten]) -> Attempt:
    """If the fastest rewrites do not fit, those that save memory may."""
    try:
        return search.run(form)
    except DoesNotFit as fast:
        least = fast.least_bytes
    search.optimise = partial(optimise, prefer="memory")
    try:
        return search.run(search.optimise(search.target))
    except DoesNotFit as small:
        least = min(least, small.least_bytes)
    raise VerificationError(
        f"the model does not fit in {search.sram_bytes:,} bytes of SRAM; the least that it needs is {least:,}, "
        f"or --sram {-(-least // 1024)}K"
    )


def _summary(search: Search, attempt: Attempt, preparation: Any) -> CompilationSummary:
    settings, figures, passed = attempt.build.settings, attempt.build.figures, attempt.passed
    board = settings.board or default_board(settings.accelerator)
    trade = (
        SramTrade(each.figures.sram_bytes, each.figures.cycles, " ".join(each.settings.schedule_flags))
        for each in frontier(attempt.builds)
    )
    kept_off = (f"{line}; its kind stays on the CPU" for line in attempt.kept_off)
    return CompilationSummary(
        target=search.target.name,
        system_config=board.system_config,
        memory_mode=board.memory_mode,
        vela_options=" ".join(settings.flags),
        cycles=figures.cycles,
        sram_bytes=figures.sram_bytes,
        subgraphs=figures.subgraphs,
        cpu_operators=figures.cpu_operators,
        trade=tuple(trade),
        steered=(*search.faults, *kept_off),
        single_steps=passed.steps,
        drift=passed.drift,
        verification=passed.verification,
        preparation=preparation,
    )
