"""What each layer of an export takes: flash, RAM and instructions."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from llvmlite import binding

from snugnet.codegen import compiler
from snugnet.codegen.isa import Isa
from snugnet.exporter.dry_run import Block, block_counts
from snugnet.exporter.layers import layer_numbers, running_layers
from snugnet.exporter.module import Module
from snugnet.exporter.settings import ExportSettings
from snugnet.plan.image import Image, Region

_FUNCTION = re.compile(r'_?"?([A-Za-z][\w.]*)"?:')
_BLOCK = re.compile(r"(?:\.?L(BB\d+_\d+):|\S+ %bb\.\d+:)\s*(?:\S+ %([\w.]+))?")
_LOOP = re.compile(r"in Loop: Header=(BB\d+_\d+)")
_INSTRUCTION = re.compile(r"\t[a-z]")
_HELPER = re.compile(r"\s(__\w+)")
_HELPER_INSTRUCTIONS = {
    "lmul|muldi": 43,
    "ldiv|(div|mod)di": 150,
    "idiv|(div|mod)si": 40,
    "lasr|lls[lr]|sh[lr]di": 11,
    "fdiv|divsf": 110,
    "cmp|(eq|ne|lt|le|gt|ge|unord)sf|2f|f2|fix|float": 25,
    "": 60,
}
"""About what a call of each of GCC's helpers takes, by a pattern for its name."""


@dataclass(frozen=True)
class LayerCost:
    """`name` is that of the first operator, and `tensors` are the outputs of all that the layer fuses.

    `flash_bytes` has its weights and its share of the code. `ram_bytes` is the part of the arena in use while it runs.
    """

    index: int
    name: str
    tensors: tuple[str, ...]
    kernel: str
    flash_bytes: int
    ram_bytes: int
    instructions: int


def layer_costs(
    image: Image, isa: Isa, settings: ExportSettings, flash_bytes: int, ram: Sequence[int]
) -> list[LayerCost]:
    """`ram` has an entry for each of the image's layers. `flash_bytes` is the export's, and all is shared out."""
    layers, owners = running_layers(image), layer_numbers(image)
    if not layers:
        return []
    module = Module(image, isa, replace(settings, hooks=True, self_test=None))
    optimised = compiler.optimised(module.text(blank=True), isa.machine, thorough=True)
    target = compiler.new_target_machine(isa.machine)
    target.set_asm_verbosity(True)
    assembly = str(target.emit_assembly(optimised.clone()))
    # The back end starts with this, and so its blocks have these names.
    passes = binding.create_new_module_pass_manager()
    passes.add_loop_simplify_pass()
    passes.run(optimised, binding.create_pass_builder(target, binding.create_pipeline_tuning_options()))
    blocks, counts = block_counts(str(optimised), settings.name, len(layers))
    executed, written = _instructions(assembly, set(blocks))
    is_kernel = np.array([function.startswith(f"{settings.name}.") for function, _ in blocks])
    instructions = counts @ (is_kernel * [executed[block] for block in blocks])

    # A kernel's code is shared evenly among the layers that call it.
    callers = (counts > 0) * is_kernel * [not label for _, label in blocks]
    code = callers / np.maximum(callers.sum(0), 1) @ [written[function] for function, _ in blocks] + 1
    weights = _weight_bytes(image, owners, len(layers))
    rest = flash_bytes - weights.sum()
    flash = weights + np.diff(np.rint(code.cumsum() / code.sum() * rest), prepend=0)
    kernels = [dict[str, None]() for _ in layers]
    for owner, routine in zip(owners, image.routines, strict=True):
        kernels[owner][routine.kernel.name] = None
    return [
        LayerCost(
            n, each.label, each.tensors, " + ".join(kernels[n]), int(flash[n]), ram[each.span], int(instructions[n])
        )
        for n, each in enumerate(layers)
    ]


def _weight_bytes(image: Image, owners: Sequence[int], layers: int) -> np.ndarray:
    """Constants belong to the first layer that points at them, and reach to where the next pointer does."""
    first_users: dict[int, int] = {}
    for owner, routine, call in zip(owners, image.routines, image.calls, strict=True):
        pointers = call.arguments[: 2 * len(routine.pointers)]
        for region, offset in zip(pointers[::2], pointers[1::2], strict=True):
            if region == Region.CONSTANTS and 0 <= offset < image.constants.size:
                first_users.setdefault(offset, owner)
    starts = sorted(first_users)
    sizes = np.diff([*starts, image.constants.size])
    return np.bincount(np.array([first_users[start] for start in starts], int), sizes, layers)


def _instructions(assembly: str, known: set[Block]) -> tuple[Counter[Block], Counter[str]]:
    """Those that one pass through each block executes, and those that each function consists of.

    LLVM's comments name the block that machine code came from. Code of no known block runs as often as its loop does.
    """
    executed: Counter[tuple[str, str, str]] = Counter()
    written: Counter[str] = Counter()
    function, label, loop, headers = "", "", "", {"": ""}
    for line in assembly.splitlines():
        if _INSTRUCTION.match(line):
            written[function] += 1
            executed[function, label, loop] += 1 + _helper_instructions(line)
        elif found := _BLOCK.match(line):
            label = found[2] if (function, found[2]) in known else "?"
            headers[found[1] or "?"], loop = label, ""
        elif found := _FUNCTION.match(line):
            function, label, loop = found[1], "", ""
        if found := _LOOP.search(line):
            loop = found[1]
    by_block: Counter[Block] = Counter()
    for (function, label, loop), count in executed.items():
        by_block[function, headers[loop] if label == "?" else label] += count
    return by_block, written


def _helper_instructions(line: str) -> int:
    if not (helper := _HELPER.search(line)):
        return 0
    return next(count for pattern, count in _HELPER_INSTRUCTIONS.items() if re.search(pattern, helper[1]))
