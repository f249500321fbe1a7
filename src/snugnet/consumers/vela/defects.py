"""The models on which Vela 5.2 fails. Those that it gets wrong in silence are in `miscompiles`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from snugnet.consumers.flaws import Finding
from snugnet.consumers.vela.miscompiles import miscompiles
from snugnet.consumers.vela.patterns import MAX_STRIDE, absorbed_pad, has_depth_multiplier
from snugnet.formats.tflite.records import TensorRecord
from snugnet.ir import Graph, Op, ops
from snugnet.ir.ops.base import known_product


@dataclass(frozen=True)
class Vela:
    """The compiler for one Ethos-U. `on_npu` says which operators it takes."""

    accelerator: str
    on_npu: Callable[[Op], bool]

    @property
    def is_u85(self) -> bool:
        return self.accelerator.startswith("ethos-u85")

    def problems(self, op: Op) -> Iterator[str]:
        yield from _refusals(op)
        if self.on_npu(op):
            yield from _crashes(op)
            yield from miscompiles(op, self.accelerator)
        if not self.is_u85:
            yield from self._older_npus_problems(op)

    def findings(self, graph: Graph) -> list[Finding]:
        return [Finding(op, problem) for op in graph for problem in self.problems(op)]

    def interface_problems(self, graph: Graph) -> Iterator[str]:
        for value in dict.fromkeys((*graph.inputs, *graph.outputs)):
            if value.dtype == bool and not self.is_u85:
                yield f"tensor {value.name!r}: Vela crashes on a model with an input or an output of type bool"

    def _older_npus_problems(self, op: Op) -> Iterator[str]:
        if self.on_npu(op):
            yield from _older_npus_crashes(op)
        elif isinstance(op, ops.View) and op.input.dtype == np.int64:
            maker = op.input.producer
            if isinstance(maker, ops.ArgReduce) and self.on_npu(maker):
                yield "Vela gives this reshape of an arg-max an int32 input, and TFLite Micro then refuses the file"


def _refusals(op: Op) -> Iterator[str]:
    refuses = "Vela refuses the whole model, because"
    for value in (*op.inputs, *op.outputs):
        if value.quant is not None and math.inf in value.quant.scales:
            yield f"{refuses} {value.name!r} has an infinite scale"
            return
    if op.kind in ("hard_swish", "arg_max") and op.input.dtype.itemsize != 1:
        yield f"{refuses} this {op.kind.replace('_', ' ')} is not 8 bits wide"
    if op.kind == "UNIDIRECTIONAL_SEQUENCE_LSTM" and op.input.dtype not in (np.int8, np.int16):
        yield f"{refuses} this LSTM is neither int8 nor int16"
    record = op.input.source if isinstance(op, ops.Reshape) and op.output.shape else None
    if isinstance(record, TensorRecord) and record.table["shape"] is None:
        yield f"{refuses} the file gives no shape for the input of this reshape"


def _crashes(op: Op) -> Iterator[str]:
    if has_depth_multiplier(op) and any(isinstance(reader, ops.Concat) for reader in op.output.uses):
        yield "Vela crashes where a layer with a depth multiplier writes into a concatenation"
    if op.kind == "prelu" and op.inputs[1].dtype != op.input.dtype:
        yield "Vela crashes on a 16-bit PReLU with 8-bit slopes"
    if op.kind != "prelu" or op.input.dtype != np.uint8 or op.input.quant == op.output.quant:
        return
    stored, quant = op.inputs[1].data, op.inputs[1].quant
    if stored is None or quant is None or not stored.size or stored.min() == stored.max():
        return
    if (int(stored.max()) - quant.zero_points[0]) * quant.scales[0] <= 1:
        yield "Vela crashes on a uint8 PReLU that rescales, and has several slopes of at most 1"


def _older_npus_crashes(op: Op) -> Iterator[str]:
    if op.kind == "arg_max" and known_product((op.input.shape or ())[:-3]) > 1:
        yield "Vela crashes on an arg-max of more than one image"
    if isinstance(op, ops.Resize) and op.input.type.is_static:
        batch, sizes, _ = op.split(op.input.sizes)
        if batch > 1 and max(sizes) > 1 and op.input.shape != op.output.shape:
            yield "Vela crashes on a resize of more than one image"
    if not isinstance(op, ops.Conv) or op.kind != "conv" or not op.output.type.is_static:
        return
    counts = op.split(op.output.sizes)[1]
    if any(stride > MAX_STRIDE and count > 1 for stride, count in zip(op.strides, counts, strict=True)):
        if op.groups > 1:
            yield f"Vela crashes on a grouped convolution with a stride above {MAX_STRIDE}"
        elif absorbed_pad(op):
            yield f"Vela crashes on a pad before a convolution with a stride above {MAX_STRIDE}"
