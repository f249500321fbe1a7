"""A subgraph that Vela has compiled, as a call of the NPU's driver between copies of its inputs and its outputs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from snugnet.codegen.kernel import round_up
from snugnet.codegen.kernels.ethos_u import CACHE_LINE, Invoke, Transfer
from snugnet.codegen.language import Type
from snugnet.ir import Value
from snugnet.passes.engine import Declined
from snugnet.plan.calls import FAULT, Call, Place, Sizing
from snugnet.plan.context import Context
from snugnet.plan.lowering import Lowered, lowers
from snugnet.targets.ethos_u.streams import CommandStream


@dataclass(frozen=True)
class _Fixed:
    made: list[Call]

    def calls(self, sizing: Sizing) -> list[Call]:
        return self.made


@lowers(CommandStream)
def lower_command_stream(op: CommandStream, context: Context) -> Lowered:
    if not op.calls_driver:
        return Declined("the NPU is emulated")
    scratch_bytes = round_up(op.scratch_bytes, CACHE_LINE)
    fast_bytes, block = round_up(op.fast_scratch_bytes, CACHE_LINE), context.place(op.memory)

    def transfer(value: Value, offset: int, to_npu: bool) -> Call:
        flips = value.dtype.itemsize == 1 and value.dtype != bool and context.stored(value) != Type.of(value.dtype)
        numbers = {"offset": offset, "count": value.type.nbytes or 0}
        return Call(Transfer(to_npu, flips), {"tensor": context.place(value), "block": block}, numbers, 1)

    payload, constants = (value.array.reshape(-1).view(np.uint8) for value in op.inputs[:2])
    constants = np.pad(constants, (0, -constants.size % CACHE_LINE)) if constants.size % CACHE_LINE else constants
    pointers = {"payload": context.constant(payload), "constants": context.constant(constants), "block": block}
    sizes = {"payload": payload.size, "constants": constants.size, "scratch": scratch_bytes, "fast": fast_bytes}
    numbers = {f"{name}_bytes": size for name, size in sizes.items()}
    return _Fixed(
        [
            *(transfer(value, offset, True) for value, offset in zip(op.tensors, op.input_offsets, strict=True)),
            Call(Invoke(fast_bytes > 0), pointers | {"fault": Place(FAULT)}, numbers, 1),
            *(transfer(value, offset, False) for value, offset in zip(op.results, op.output_offsets, strict=True)),
        ]
    )
