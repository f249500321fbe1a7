"""Compiling a model ahead of time, to an object file and a C header."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping
from numbers import Integral
from typing import get_args

from snugnet.codegen.cpus import find_cpu
from snugnet.codegen.isa import Isa
from snugnet.codegen.kernels.ethos_u import CACHE_LINE
from snugnet.errors import InputError, UnsupportedError
from snugnet.exporter.names import check_name
from snugnet.exporter.npu import npu_of
from snugnet.exporter.packages import PACKAGES
from snugnet.exporter.result import Exported
from snugnet.exporter.self_test import SelfTest
from snugnet.exporter.settings import ExportSettings, Sections
from snugnet.ir import Graph, Model, Shape, Value, ops
from snugnet.ir.types import shape_text
from snugnet.jobs.arguments import require_model
from snugnet.jobs.cutting import Outputs, with_outputs
from snugnet.passes.engine import apply_rules
from snugnet.passes.spectra import spell_fourier
from snugnet.plan.arena.occupancy import occupied_bytes
from snugnet.plan.arena.search import Goal, Preference, best_plan
from snugnet.plan.form import kernel_form, rounding_for
from snugnet.plan.image import Image
from snugnet.plan.linker import Constants, link
from snugnet.targets.ethos_u.streams import with_streams

_MOST_NAMED = 3
_CUT = "; --outputs ends the model before a tail"


def export(
    model: Model,
    *,
    outputs: Outputs = None,
    cpu: str,
    name: str = "model",
    float_abi: str | None = None,
    arithmetic: str | None = None,
    prefer: Preference = "balance",
    ram: int | None = None,
    io_in_arena: bool = False,
    self_test: bool = False,
    hooks: bool = False,
    section: str | Mapping[str, str] | None = None,
    package: str | None = None,
) -> Exported:
    """Compile `model` for `cpu`, with `name` before every symbol. The result's `save` writes the files.

    `ram` asks for the fastest plan whose arena, state, inputs and outputs fit so many bytes.
    """
    require_model(model, "export")
    model = with_outputs(model, outputs)
    check_name(name)
    chosen, sections = find_cpu(cpu, float_abi), Sections.of(section)
    if taken := {f"{name}_{function}" for function in ("init", "run", "reset", "step")}.intersection(sections):
        raise InputError(f"the section cannot be called {taken.pop()!r}: that is one of the model's functions")
    if package not in (None, *PACKAGES):
        raise InputError(f"the package must be one of {', '.join(PACKAGES)}, not {package!r}")
    if (any(sections) or package not in (None, "cmake")) and re.search("apple|windows", chosen.isa.machine.triple):
        raise InputError("sections, and packages other than CMake's, need ELF objects, which this host does not use")
    if prefer not in get_args(Preference):
        raise InputError(f"prefer must be 'speed', 'balance' or 'memory', not {prefer!r}")
    if ram is not None and (isinstance(ram, bool) or not isinstance(ram, Integral) or ram <= 0):
        raise InputError(f"ram must be a positive whole number of bytes, not {ram!r}")
    goal = Goal(prefer, ram and int(ram), bool(io_in_arena))
    shapes = [_fixed_shape(value) for value in model.graph.inputs]
    graph = kernel_form(with_streams(model, calls_driver=True), arithmetic, shapes)
    image, occupied = _image(graph, chosen.isa, goal)
    settings = ExportSettings(
        name,
        cpu=cpu.strip().lower(),
        arithmetic=rounding_for(model, arithmetic).value,
        model_hash=model.file_hash
        or hashlib.sha256("\n".join(map(str, model.graphs())).encode(errors="replace")).hexdigest(),
        hooks=bool(hooks),
        sections=sections,
        package=package,
        npu=npu_of(graph),
        self_test=SelfTest.of(kernel_form(with_streams(model), arithmetic, shapes, tables=False))
        if self_test
        else None,
    )
    return Exported(image, chosen, settings, occupied)


def _image(graph: Graph, isa: Isa, goal: Goal) -> tuple[Image, list[int]]:
    """Also the arena's bytes that are in use during each layer."""
    if any(isinstance(op, ops.Fourier) for op in graph):
        apply_rules(graph, [spell_fourier])
    for op in graph:
        if not all(value.type.is_static for value in op.outputs):
            raise UnsupportedError(f"{op.label} cannot be exported: its output's shape is known only at run time{_CUT}")
    plan = best_plan(graph, isa, goal)
    if missing := plan.program.fallbacks:
        named = ", ".join(f"{layer.label} ({layer.reason})" for layer in missing[:_MOST_NAMED])
        more = f" and {len(missing) - _MOST_NAMED} more" if len(missing) > _MOST_NAMED else ""
        needs_integers = all(layer.ops[0].int8_form and layer.ops[0].input.dtype.kind == "f" for layer in missing)
        hint = "; 'snugnet quantize' makes an int8 model" if needs_integers else _CUT
        raise UnsupportedError(f"cannot export: there is no kernel for {named}{more}{hint}")
    alignment = max(plan.layout.alignment, CACHE_LINE if npu_of(graph) else 0)
    image = link(plan.schedule, plan.layout, Constants.of(plan.schedule.blobs(), alignment))
    return image._replace(alignment=alignment), occupied_bytes(plan)


def _fixed_shape(value: Value) -> Shape:
    """An open batch size is taken as 1."""
    shape = value.shape
    if shape is None or not all(isinstance(size, int) for size in shape[1:]):
        raise UnsupportedError(f"export needs fixed sizes, but input {value.name!r} has the shape {shape_text(shape)}")
    return tuple(size if isinstance(size, int) else 1 for size in shape)
