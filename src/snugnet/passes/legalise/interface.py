"""Changes to a graph's inputs and outputs."""

from __future__ import annotations

from dataclasses import replace

from snugnet.ir import Graph, Op, Value
from snugnet.ir.ops import Dequantize, Identity, Quantize, Transpose, View
from snugnet.passes.clamps import has_one_scale


def fix_sizes(graph: Graph) -> None:
    """Take the size that a TFLite file stores for a resizable axis as final, as a compiler for an NPU does."""
    for value in graph.values():
        value.type = replace(value.type, resizable=frozenset())


def quantise_ends(graph: Graph) -> list[Value]:
    """Drop the Quantize after each float input and the Dequantize before each float output, where there is one.

    Gives the inputs and outputs that changed. They keep their names and their order.
    """
    changed = [value for value in graph.inputs if _quantise_input(graph, value)]
    return changed + [value for value in dict.fromkeys(graph.outputs) if _quantise_output(graph, value)]


def _is_reordering(op: Op | None) -> bool:
    return isinstance(op, Transpose | View | Identity)


def _retype(values: list[Value], like: Value) -> None:
    for value in values:
        value.type = replace(value.type, dtype=like.dtype, quant=like.quant)


def _redirect(graph: Graph, old: Value, new: Value) -> None:
    for reader in old.readers:
        graph.set_inputs(reader, [new if value is old else value for value in reader.inputs])


def _become(graph: Graph, op: Op) -> None:
    """Let a copy take the place of a conversion whose two sides are now of one type, and must both keep their names."""
    graph.add(Identity([op.input], outputs=op.outputs, rounding=op.rounding), before=op)
    graph.remove(op)


def _quantise_input(graph: Graph, value: Value) -> bool:
    floats, conversions = [value], []
    for tensor in floats:
        for reader in tensor.uses:
            if _is_reordering(reader):
                floats.append(reader.output)
            else:
                conversions.append(reader)
    if value.dtype.kind != "f" or not set(floats).isdisjoint(graph.outputs):
        return False
    if not all(isinstance(op, Quantize) and has_one_scale(op.output) for op in conversions):
        return False
    if len({(op.output.dtype, op.output.quant) for op in conversions}) != 1:
        return False
    _retype(floats, conversions[0].output)
    for op in conversions:
        if op.output in graph.outputs:
            _become(graph, op)
        else:
            _redirect(graph, op.output, op.input)
            graph.remove(op)
    return True


def _quantise_output(graph: Graph, value: Value) -> bool:
    floats = [value]
    while (op := floats[-1].producer) is not None and _is_reordering(op):
        floats.append(op.input)
    if not isinstance(op, Dequantize) or not has_one_scale(op.input) or value.uses:
        return False
    if any(len(tensor.uses) > 1 or tensor in graph.outputs for tensor in floats[1:]):
        return False
    stored, maker = op.input, op.input.producer
    _retype(floats, stored)
    if maker is None or stored in graph.outputs:
        _become(graph, op)
        return True
    graph.remove(op)
    maker.outputs[maker.outputs.index(stored)], op.output.producer = op.output, maker
    _redirect(graph, stored, op.output)
    return True
