"""Building the int8 twin of a float graph."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from snugnet.ir import Graph, Op, Quant, Value
from snugnet.ir.ops import ArgReduce, Dequantize, Pad, Quantize, Rounding, ShapeOf
from snugnet.passes.clamps import stored_number
from snugnet.passes.operands import Weighted
from snugnet.quantizer.ranges import int8_parameters
from snugnet.quantizer.statistics import Statistics
from snugnet.quantizer.weights import quantise_layer
from snugnet.reference.quantization import quantize


@dataclass(frozen=True)
class Int8Graph:
    graph: Graph
    operators: set[Op]
    """The operators of the float graph that became int8."""
    originals: dict[Value, Value]
    """The float graph's tensor that each input and computed tensor stands for."""


def to_int8(graph: Graph, operators: set[Op], parameters: dict[Value, Quant], statistics: Statistics) -> Int8Graph:
    """Inputs and outputs stay float, with a Quantize or a Dequantize wherever a float operator meets an int8 one."""
    twin = _Twin(graph, parameters, statistics)
    for op in graph:
        (twin.add_int8 if op in operators else twin.add_float)(op)
    twin.graph.outputs = [twin.real(value) for value in graph.outputs]
    return Int8Graph(twin.graph, operators, twin.originals)


class _Twin:
    def __init__(self, source: Graph, parameters: dict[Value, Quant], statistics: Statistics) -> None:
        self.graph = Graph(source.name, source.source)
        self.graph.reserve_names(value.name for value in source.values())
        self.originals: dict[Value, Value] = {}
        self._parameters, self._statistics, self._outputs = parameters, statistics, set(source.outputs)
        self._rounding = source.ops[0].rounding
        # The forms of each tensor by their parameters, None for float. The first is the one that is computed.
        self._forms: dict[Value, dict[Quant | None, Value]] = {}
        self.graph.inputs = [self._new_form(value, None) for value in source.inputs]

    def _new_form(self, value: Value, quant: Quant | None) -> Value:
        """The float form keeps the name of an input or an output. Otherwise the first form does."""
        forms = self._forms.setdefault(value, {})
        keeps_name = quant is None if value in self._outputs else not forms
        name = value.name if keeps_name else self.graph.fresh_name(f"{value.name}_{'int8' if quant else 'float'}")
        form = Value(name, value.type, value.data, value.source if keeps_name and quant is None else None)
        if quant is not None:
            form.type = replace(value.type, dtype=np.dtype(np.int8), quant=quant)
            form.data = None if value.data is None else quantize(form, value.data, Rounding.FLOAT)
        forms[quant], self.originals[form] = form, value
        return form

    def _form(self, value: Value, quant: Quant | None) -> Value:
        if quant not in self._forms.get(value, {}):
            form = self._new_form(value, quant)
            if value.data is None:
                computed = next(iter(self._forms[value].values()))
                self.graph.add((Quantize if quant else Dequantize)([computed], outputs=[form], rounding=self._rounding))
        return self._forms[value][quant]

    def real(self, value: Value) -> Value:
        return self._form(value, None)

    def add_float(self, op: Op) -> None:
        if isinstance(op, ArgReduce | ShapeOf) and op.input in self._forms:
            inputs = [next(iter(self._forms[op.input].values()))]
        else:
            inputs = [self.real(value) for value in op.inputs]
        self.graph.add(op.clone(inputs, outputs=[self._new_form(value, None) for value in op.outputs]))

    def add_int8(self, op: Op) -> None:
        inputs = self._layer_operands(op) if isinstance(op, Weighted) else [self._operand(op, v) for v in op.inputs]
        outputs = [self._new_form(value, self._parameters[value]) for value in op.outputs]
        twin = op.clone(inputs, outputs=outputs, source=None)
        if isinstance(twin, Pad):
            twin.fill = stored_number(twin.fill, twin.output, Rounding.FLOAT)
        self.graph.add(twin)

    def _operand(self, op: Op, value: Value) -> Value:
        if value not in op.data_inputs:
            return self.real(value)
        if op.joins_inputs or op.selects_cells:
            return self._form(value, self._parameters[op.output])
        if value.data is None:
            return self._form(value, self._parameters[value])
        return self._form(value, int8_parameters((float(value.data.min(initial=0)), float(value.data.max(initial=0)))))

    def _layer_operands(self, layer: Weighted) -> list[Value]:
        given, result = self._parameters[layer.input], self._parameters[layer.output]
        weights, bias = quantise_layer(layer, given, result, self._statistics)
        return [
            self._form(layer.input, given),
            self.graph.constant(f"{layer.weights.name}_int8", *weights),
            self.graph.constant(f"{layer.output.name}_bias_int32", *bias),
        ]
