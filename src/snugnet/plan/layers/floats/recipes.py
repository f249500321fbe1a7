"""From a chain of operators to a recipe, and to the epilogue that applies it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from snugnet.codegen.kernel import float_bits
from snugnet.codegen.kernels.floats.epilogue import Epilogue, Side
from snugnet.codegen.kernels.floats.recipe import Instruction, Recipe
from snugnet.codegen.kernels.floats.vectors import SIZE
from snugnet.ir import Op, Value, ops
from snugnet.plan.calls import NeedsFixedShapes, Place, Sizing
from snugnet.plan.context import Context
from snugnet.plan.float_chains import is_float_map, is_per_channel, is_scalar
from snugnet.plan.fusion import Chain
from snugnet.reference.functions import clamp_bounds

_MOST_WHOLE_POWER = 16


def recipe_of(operators: Sequence[Op]) -> tuple[Recipe, list[Value]]:
    """With its operands. A first operator that is not element-wise gives the first of them, before its activation."""
    maps = [op for op in operators if is_float_map(op)]
    made = {op.output for op in maps}
    operands = [] if operators[0] in maps else [operators[0].output]
    operands += [value for op in maps for value in op.inputs if value not in made and not is_scalar(value)]
    operands = list(dict.fromkeys(operands or operators[0].inputs[:1]))
    places, instructions = {value: number for number, value in enumerate(operands)}, list[Instruction]()

    def add(function: str, sources: Sequence[int] = (), *numbers: float) -> int:
        with np.errstate(over="ignore"):
            instructions.append(Instruction(function, tuple(sources), tuple(map(float_bits, numbers))))
        return len(operands) + len(instructions) - 1

    def place(value: Value) -> int:
        return places[value] if value in places else add("constant", (), value.array.item())

    def compute(op: Op) -> int:
        if op.kind == "pow" and is_scalar(op.inputs[1]):
            exponent = op.inputs[1].array.item()
            if abs(exponent) <= _MOST_WHOLE_POWER and exponent == round(exponent):
                return add("whole_power", [place(op.input)], exponent)
        sources = list(map(place, op.inputs))
        if not isinstance(op, ops.Unary):
            return add(op.kind, sources)
        if bounds := clamp_bounds(op):
            return add("clip", sources, *bounds)
        count = {"elu": 1, "leaky_relu": 1, "hard_sigmoid": 2}.get(op.function, 0)
        return add(op.function, sources, *(op.alpha, op.beta)[:count])

    for op in operators:
        if op in maps:
            places[op.output] = compute(op)
        if op.fused_activation is not ops.Activation.NONE:
            places[op.output] = add("clip", [places[op.output]], *op.fused_activation.bounds)
    return Recipe(tuple(instructions)), operands


class Finish(NamedTuple):
    """An epilogue with its pointers. `alike` are the tensors that it takes to have one shape."""

    epilogue: Epilogue
    pointers: dict[str, Place]
    alike: list[Value]

    def check(self, sizing: Sizing) -> None:
        """Open sizes may turn out to broadcast."""
        if len({sizing.shapes[value] for value in self.alike}) > 1:
            raise NeedsFixedShapes

    def moved(self, pixels: int) -> dict[str, Place]:
        """The pointers, for an output that starts so many pixels later."""
        pitches = [self.epilogue.pitch, *(side.pitch for side in self.epilogue.sides)]
        pairs = zip(self.pointers.items(), pitches, strict=True)
        return {name: place.plus(pixels * pitch * SIZE) for (name, place), pitch in pairs}


def finish_of(chain: Chain, channels: int, context: Context) -> Finish:
    recipe, (own, *others) = recipe_of(chain.ops)
    pointers, sides, alike = {"output": context.place(chain.output)}, [], [own]
    for number, value in enumerate(others):
        source = value.producer.input if value.producer is not None and value.producer in chain.tail else value
        is_constant = is_per_channel(value, own)
        sides.append(Side(0 if is_constant else context.channels(source), context.channels(source)))
        pointers[f"side{number}"] = context.place(source)
        alike += [] if is_constant else [value]
    return Finish(Epilogue(context.pitch(chain.output, channels), recipe, tuple(sides)), pointers, alike)
