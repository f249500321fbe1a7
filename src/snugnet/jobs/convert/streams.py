"""Quantising a TFLite model that has state or loops. Its calibration samples are one stream, in order."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from snugnet.data import Preprocessing, Source, read_samples
from snugnet.errors import UnsupportedError
from snugnet.formats import running_form
from snugnet.formats.read_back import read_back
from snugnet.formats.tflite.variables import stored_form
from snugnet.ir import Array, Format, Graph, Model, Value, ops
from snugnet.ir.state import expose_state, variables_of
from snugnet.passes.constants import CONSTANT_RULES, FILE_CONSTANT_RULES
from snugnet.passes.engine import apply_rules
from snugnet.quantizer import QuantizationSummary, Settings, calibrate
from snugnet.reference import evaluate
from snugnet.reference.quantization import quantize


def calibrate_stream(
    model: Model, data: Source, format: Format, settings: Settings
) -> tuple[Model, QuantizationSummary]:
    """As `calibrate`, which is given the state as further inputs. For ONNX it stays so."""
    running = running_form(model) if model.format == "tflite" else model
    if running is model and not variables_of(model.graph):
        return calibrate(model, data, format, settings)
    running = running.copy()
    graph = running.graph
    for value in graph.values():
        value.type = value.type.with_shape(value.shape)
    trace = apply_rules(graph, CONSTANT_RULES)
    for op in graph:
        if isinstance(op, ops.If | ops.While):
            raise UnsupportedError(f"cannot quantise {op.label}: {'; '.join(trace.reasons(op)) or 'it holds a graph'}")
    if initial := expose_state(graph):
        data = _with_state(graph, initial, data, settings.preprocessing)
        # The width of the model's own ends must not bind the state.
        settings = replace(settings, preprocessing=Preprocessing(), quantized_io=False)
    result, summary = calibrate(running, data, format, settings)
    if format == "tflite":
        _hide_state(result.graph, initial)
        result = read_back(stored_form(result))
    return result, summary


def _with_state(
    graph: Graph, initial: dict[str, Array], data: Source, preprocessing: Preprocessing
) -> Iterator[dict[str, Array]]:
    state = list(initial.values())
    for sample in read_samples(data, graph.inputs[: -len(state)], preprocessing):
        arrays = [*sample.arrays, *state]
        yield {value.name: array for value, array in zip(graph.inputs, arrays, strict=True)}
        state = evaluate(graph, arrays)[-len(state) :]


def _quantise_buffer(graph: Graph, new: Value) -> Value:
    """A buffer that only copies floats, and is quantised for a layer, may as well hold what that layer reads."""
    buffer = new
    while (reader := next((op for op in buffer.uses if isinstance(op, ops.Quantize)), None)) is None:
        if not isinstance(buffer.producer, ops.Slice | ops.View):
            return new
        buffer = buffer.producer.input
    dtype, quant = reader.output.dtype, reader.output.quant

    @cache
    def stored(value: Value) -> Value:
        maker = value.producer
        if isinstance(maker, ops.Slice | ops.View | ops.Concat) and maker.selects_cells:
            copy = maker.clone(list(map(stored, maker.inputs)), source=None)
            return graph.emit(copy, value.name, dtype=dtype, quant=quant, before=maker)
        source = maker.input if isinstance(maker, ops.Dequantize) else value
        if (source.dtype, source.quant) == (dtype, quant):
            return source
        place = graph.ops[0] if maker is None else graph.following(maker)
        return graph.emit(ops.Quantize([source]), value.name, dtype=dtype, quant=quant, before=place)

    graph.add(ops.Identity([stored(buffer)], outputs=reader.outputs), before=reader)
    graph.remove(reader)
    return stored(new)


def _hide_state(graph: Graph, initial: dict[str, Array]) -> None:
    """Each variable takes the integers in which its new value is computed."""
    own_inputs, own_outputs = (len(end) - len(initial) for end in (graph.inputs, graph.outputs))
    ends = list(zip(initial.items(), graph.inputs[own_inputs:], graph.outputs[own_outputs:], strict=True))
    del graph.inputs[own_inputs:], graph.outputs[own_outputs:]
    for (name, data), old, new in ends:
        while isinstance(new.producer, ops.Dequantize | ops.Identity):
            new = new.producer.input
        new = _quantise_buffer(graph, new) if new.quant is None else new
        stored, start = Value(name, replace(old.type, dtype=new.dtype, quant=new.quant)), graph.ops[0]
        first = graph.constant(f"{name}/initial", quantize(stored, data, ops.Rounding.INTEGER), new.quant)
        stored = graph.emit(ops.ReadState([first], variable=name), f"{name}/stored", before=start)
        graph.add((ops.Dequantize if new.quant else ops.Identity)([stored], outputs=[old]), before=start)
        for reader in old.readers:
            if isinstance(reader, ops.Quantize) and new.quant:
                is_same = (reader.output.dtype, reader.output.quant) == (stored.dtype, stored.quant)
                graph.add((ops.Identity if is_same else ops.Quantize)([stored], outputs=reader.outputs), before=reader)
                graph.remove(reader)
        graph.emit(ops.WriteState([new], variable=name), f"{name}/kept")
    apply_rules(graph, FILE_CONSTANT_RULES)
