"""Building the integer twin of a float graph."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from snugnet.ir import Graph, Op, Quant, Value
from snugnet.ir.builder import Builder
from snugnet.ir.ops import ArgReduce, Dequantize, Norm, Pad, Quantize, Rounding, ShapeOf
from snugnet.passes.clamps import stored_number
from snugnet.passes.operands import Weighted
from snugnet.quantizer.norms import integer_norm
from snugnet.quantizer.ranges import RangeChooser, int8_parameters, parameters_for
from snugnet.quantizer.selection import Widths
from snugnet.quantizer.sharing import choose_parameters
from snugnet.quantizer.statistics import Statistics
from snugnet.quantizer.weights import NIBBLE_LIMIT, WEIGHT_LIMIT, LayerQuantiser
from snugnet.reference.quantization import quantize

Form = tuple[int, Quant] | None
"""The bits and the parameters of a tensor, or None for float."""


@dataclass(frozen=True)
class Twin:
    graph: Graph
    widths: Widths
    originals: dict[Value, Value]
    """The float graph's tensor that each input and computed tensor stands for."""
    pieces: dict[Op, list[Op]]
    """What each integer operator of the float graph has become."""


@dataclass
class TwinMaker:
    """Inputs and outputs stay float, with a conversion wherever operators of different types meet."""

    graph: Graph
    statistics: Statistics
    four_bit: set[Op] = field(default_factory=set)
    end_bits: int | None = None
    """If the ends will be integers, the most bits that they may have. Each then has just one integer form."""

    def __post_init__(self) -> None:
        self.layers = LayerQuantiser(self.statistics)

    def twin(self, widths: Widths, chooser: RangeChooser) -> Twin:
        members = {bits: {op for op in widths if widths[op] == bits} for bits in (8, 16)}
        parameters = {b: choose_parameters(self.graph, ops, b, self.statistics, chooser) for b, ops in members.items()}
        draft = _Draft(self, parameters)
        for op in self.graph:
            if op in widths:
                draft.add_integer(op, widths[op])
            else:
                draft.add_float(op)
        draft.graph.outputs = [draft.output(value) for value in self.graph.outputs]
        return Twin(draft.graph, widths, draft.originals, draft.pieces)


class _Draft:
    def __init__(self, maker: TwinMaker, parameters: dict[int, dict[Value, Quant]]) -> None:
        source = maker.graph
        self.graph = Graph(source.name, source.source)
        self.graph.reserve_names(value.name for value in source.values())
        self.originals: dict[Value, Value] = {}
        self.pieces: dict[Op, list[Op]] = {}
        self._maker, self._parameters, self._outputs = maker, parameters, set(source.outputs)
        self._rounding = source.ops[0].rounding
        self._forms: dict[Value, dict[Form, Value]] = {}
        # The form from which each tensor's others are made.
        self._computed: dict[Value, Value] = {}
        self.graph.inputs = [self._new_form(value, None) for value in source.inputs]
        for value in source.inputs if maker.end_bits else ():
            if value in parameters[16]:
                form = (16, parameters[16][value]) if maker.end_bits == 16 else self._narrow_end(value)
                self._computed[value] = self._form(value, form)

    def _narrow_end(self, value: Value) -> Form:
        histogram = self._maker.statistics.histograms[value]
        return 8, int8_parameters((histogram.least, histogram.greatest))

    def _new_form(self, value: Value, form: Form) -> Value:
        """The float form keeps the name of an input or an output. Otherwise the first form does."""
        forms = self._forms.setdefault(value, {})
        keeps_name = form is None if value in self._outputs else not forms
        suffix = f"int{form[0]}" if form else "float"
        name = value.name if keeps_name else self.graph.fresh_name(f"{value.name}_{suffix}")
        new = Value(name, value.type, value.data, value.source if keeps_name and form is None else None)
        if form is not None:
            new.type = replace(value.type, dtype=np.dtype(suffix), quant=form[1])
            new.data = None if value.data is None else quantize(new, value.data, Rounding.FLOAT)
        forms[form], self.originals[new] = new, value
        self._computed.setdefault(value, new)
        return new

    def _form(self, value: Value, form: Form) -> Value:
        if form not in self._forms.get(value, {}):
            new = self._new_form(value, form)
            if value.data is None:
                kind = Quantize if form else Dequantize
                self.graph.add(kind([self._computed[value]], outputs=[new], rounding=self._rounding))
        return self._forms[value][form]

    def output(self, value: Value) -> Value:
        if self._maker.end_bits == 8 and value in self._computed and self._computed[value].dtype == np.int16:
            self._computed[value] = self._form(value, self._narrow_end(value))
        return self._form(value, None)

    def add_float(self, op: Op) -> None:
        if isinstance(op, ArgReduce | ShapeOf) and op.input in self._computed:
            inputs = [self._computed[op.input]]
        else:
            inputs = [self._form(value, None) for value in op.inputs]
        self.graph.add(op.clone(inputs, outputs=[self._new_form(value, None) for value in op.outputs]))

    def add_integer(self, op: Op, bits: int) -> None:
        parameters = self._parameters[bits]
        if isinstance(op, Weighted):
            inputs = self._layer_operands(op, bits)
        else:
            inputs = [self._operand(op, value, bits) for value in op.inputs]
        outputs = [self._new_form(value, (bits, parameters[value])) for value in op.outputs]
        if isinstance(op, Norm):
            self.pieces[op] = self._add_norm(op, inputs[0], outputs[0])
            return
        twin = op.clone(inputs, outputs=outputs, source=None)
        if isinstance(twin, Pad):
            twin.fill = stored_number(twin.fill, twin.output, Rounding.FLOAT)
        self.graph.add(twin)
        self.pieces[op] = [twin]

    def _add_norm(self, op: Norm, source: Value, result: Value) -> list[Op]:
        count, make = len(self.graph), Builder(self.graph, op.output.name, op.rounding)
        last = integer_norm(make, op, source, self._maker.statistics.rows[op], result.q).producer
        assert last is not None
        last.outputs, last.name, result.producer = [result], op.name, last
        return self.graph.ops[count:]

    def _operand(self, op: Op, value: Value, bits: int) -> Value:
        if value not in op.data_inputs:
            return self._form(value, None)
        if op.joins_inputs or op.selects_cells:
            return self._form(value, (bits, self._parameters[bits][op.output]))
        if value.data is None:
            return self._form(value, (bits, self._parameters[bits][value]))
        bounds = float(value.data.min(initial=0)), float(value.data.max(initial=0))
        return self._form(value, (bits, parameters_for(bounds, bits)))

    def _layer_operands(self, layer: Weighted, bits: int) -> list[Value]:
        parameters = self._parameters[bits]
        given = self._form(layer.input, (bits, parameters[layer.input]))
        limit = NIBBLE_LIMIT if layer in self._maker.four_bit and bits == 8 else WEIGHT_LIMIT
        weights, bias = self._maker.layers.operands(layer, given, parameters[layer.output], limit)
        return [
            given,
            self.graph.constant(f"{layer.weights.name}_int8", *weights),
            self.graph.constant(f"{layer.output.name}_bias_{bias[0].dtype}", *bias),
        ]
