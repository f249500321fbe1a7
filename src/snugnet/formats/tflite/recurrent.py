"""TFLite's recurrent layers in the IR's terms. Each gives its outputs, and the new values of its variable tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from snugnet.errors import ModelError
from snugnet.formats.tflite.entry import require
from snugnet.formats.tflite.tables import Table
from snugnet.formats.tflite.vocabulary import ACTIVATIONS
from snugnet.ir import Quant, Value, has_scale, ops, recurrent
from snugnet.ir.builder import Builder
from snugnet.ir.ops.cells import GATE_SCALE
from snugnet.ir.types import shape_text

_TANH = 4
_GATES = "ifco"


class Operands(NamedTuple):
    """An operator's inputs in the file's order, with None for those that are left out."""

    values: Sequence[Value | None]

    def optional(self, position: int) -> Value | None:
        value = self.values[position] if position < len(self.values) else None
        return None if value is None or value.type.nbytes == 0 else value

    def required(self, position: int, *ranks: int) -> Value:
        if (value := self.optional(position)) is None:
            raise ModelError(f"it lacks its input {position}")
        if ranks and value.type.rank not in ranks:
            raise ModelError(f"its input {value.name!r} must have {ranks[0]} axes, not {shape_text(value.shape)}")
        return value

    def by_gate(self, first: int, gates: str = _GATES) -> dict[str, Value]:
        found = {gate: self.optional(position) for position, gate in enumerate(gates, first)}
        return {gate: value for gate, value in found.items() if value is not None}


class Results(NamedTuple):
    outputs: list[Value]
    updates: dict[int, Value]
    """By the variable tensors' positions among the operands."""


Expand = Callable[[Builder, Operands, Table, Sequence[Value]], Results]


def _activated(code: int, make: Builder, x: Value) -> Value:
    if code == _TANH:
        return recurrent.tanh(make, x)
    require(code in range(len(ACTIVATIONS)), "its activation is neither a clamp nor tanh")
    return make.unary(ACTIVATIONS[code].value, x) if code else x  # type: ignore[arg-type]


def _linear(options: Table, make: Builder, x: Value, weights: Value, bias: Value | None) -> Value:
    is_asymmetric = has_scale(weights) and bool(options["asymmetric_quantize_inputs"])
    operands = [x, weights, *filter(None, [bias])]
    return make.emit(ops.FullyConnected(operands, keep_dims=True, asymmetric_inputs=is_asymmetric))


def _joined(make: Builder, parts: Sequence[Value]) -> Value:
    """The gates' constants as one. Each row keeps its scale."""
    first = parts[0]
    if any((part.dtype, part.shape) != (first.dtype, first.shape) for part in parts) or not first.shape:
        raise ModelError(f"{first.name!r} and its like for the other gates differ in type or shape")
    if first.dtype.kind == "f":
        return make.concat(parts, 0)
    data = np.concatenate([part.array for part in parts])
    if data.ndim == 1:
        return make.constant(data)
    require(all(not any(part.q.zero_points) and not part.q.axis for part in parts), "its weights are not symmetric")
    scales = np.concatenate([np.broadcast_to(part.q.scales, first.sizes[0]) for part in parts])
    return make.constant(data.view(np.int8), quant=Quant.of(scales, axis=0))


def _as_matrix(make: Builder, state: Value, units: int) -> Value:
    if not units or state.type.nbytes is None or state.type.nbytes // state.dtype.itemsize % units:
        raise ModelError(f"its state {state.name!r} of shape {shape_text(state.shape)} does not suit {units} units")
    return make.as_shape(state, (state.type.nbytes // state.dtype.itemsize // units, units))


class _Places(NamedTuple):
    """Of one direction's operands."""

    weights: int
    hidden: int
    norms: int | None = None


def _lstm(make: Builder, x: Value, operands: Operands, at: _Places, options: Table, reverse: bool) -> list[Value]:
    """The history and both states, from a sequence that has its steps first."""
    weights, own, biases = (operands.by_gate(at.weights + offset) for offset in (0, 4, 11))
    peepholes, norms = operands.by_gate(at.weights + 8, "ifo"), operands.by_gate(at.norms) if at.norms else {}
    gates, projection = "".join(weights), operands.optional(at.weights + 15)
    if gates not in (_GATES, _GATES[1:]) or any("".join(each) != gates for each in (own, biases, norms or own)):
        raise ModelError("its gates lack weights or biases")
    require(not options.get("diagonal_recurrent_tensors"), "its recurrent weights are diagonal")
    units, width = operands.required(at.weights + 7, 2).sizes
    states = [_as_matrix(make, operands.required(at.hidden + n), size) for n, size in enumerate((width, units))]
    given, kept, bias = (_joined(make, list(each.values())) for each in (weights, own, biases))
    if has_scale(x):
        is_plain = gates == _GATES and not (peepholes or norms or projection)
        require(is_plain, "in integers, only an LSTM that TFLite Micro runs is modelled")
        require(options["fused_activation_function"] == _TANH, "in integers, its activation must be tanh")
        return _integer_lstm(make, x, (given, kept, bias), states, options["cell_clip"], reverse)
    require(all(value.dtype.kind == "f" for value in peepholes.values()), "its peephole weights are quantised")
    curve = partial(_activated, options["fused_activation_function"])
    layer = recurrent.Lstm(
        weights=given,
        recurrent=kept,
        bias=None if norms else bias,
        linear=partial(_linear, options),
        gates=gates,
        coupled="" if "i" in gates else "i",
        curve=curve,
        cell_curve=curve,
        cell_clip=options["cell_clip"],
        peepholes=peepholes,
        norms={gate: (scale, biases[gate]) for gate, scale in norms.items()},
        projection=(projection, operands.optional(at.weights + 16), options["proj_clip"]) if projection else None,
    )
    return layer.run(make, x, states, reverse)


def _integer_lstm(
    make: Builder, x: Value, constants: Sequence[Value], states: Sequence[Value], clip: float, reverse: bool
) -> list[Value]:
    weights, own, bias = constants
    require(bias.dtype.itemsize == 4 * x.dtype.itemsize, f"its bias is {bias.dtype} beside an input of {x.dtype}")

    def share(make: Builder, *operands: Value) -> Value:
        return make.emit(ops.FullyConnected(list(operands), keep_dims=True), dtype=np.int16, quant=Quant.of(GATE_SCALE))

    body = recurrent.Body(make, share(make, x, weights, bias), states)
    hidden, cell = body.carried
    op = ops.LstmCell([body.step, share(body, hidden, own, make.constant(np.zeros_like(bias.array))), cell], clip=clip)
    body.emit(op, hidden)
    op.outputs[1].type = cell.type
    op.check_operands()
    return body.finish(op.outputs, reverse)


def _steps_first(make: Builder, x: Value, options: Table) -> Value:
    """Also the way back. A matrix is one step."""
    if x.type.rank == 2:
        return make.emit(ops.Unsqueeze([x], axes=(0,)))
    if options["time_major"]:
        return x
    if 1 in (x.shape or ())[:2] and x.type.is_static:
        return make.reshape(x, (x.sizes[1], x.sizes[0], x.sizes[2]))
    return make.transpose(x, (1, 0, 2))


def _sequence_lstm(make: Builder, operands: Operands, options: Table, outputs: Sequence[Value]) -> Results:
    x = _steps_first(make, operands.required(0, 3), options)
    history, hidden, cell = _lstm(make, x, operands, _Places(1, 18, 20), options, reverse=False)
    return Results([_steps_first(make, history, options)], {18: hidden, 19: cell})


def _lstm_step(make: Builder, operands: Operands, options: Table, outputs: Sequence[Value]) -> Results:
    require(not options["kernel_type"], "it is the basic kernel")
    x = _steps_first(make, operands.required(0, 2), options)
    require(not has_scale(x), "in integers, only an LSTM that TFLite Micro runs is modelled")
    _, hidden, cell = _lstm(make, x, operands, _Places(1, 18, 20), options, reverse=False)
    return Results([hidden], {18: hidden, 19: cell})


def _two_way_lstm(make: Builder, operands: Operands, options: Table, outputs: Sequence[Value]) -> Results:
    require(not any(map(operands.optional, range(39, 48))), "it has an auxiliary input")
    x, histories, updates = _steps_first(make, operands.required(0, 3), options), [], {}
    for reverse, at in ((False, _Places(1, 35)), (True, _Places(18, 37))):
        history, updates[at.hidden], updates[at.hidden + 1] = _lstm(make, x, operands, at, options, reverse)
        histories.append(_steps_first(make, history, options))
    return Results([make.concat(histories, 2)] if options["merge_outputs"] else histories, updates)


def _rnn(make: Builder, operands: Operands, options: Table, outputs: Sequence[Value]) -> Results:
    x, own = operands.required(0, 3 if "time_major" in options else 2), operands.required(2, 2)
    require(x.dtype.kind == "f", "its input is not float")
    layer = recurrent.Rnn(
        weights=operands.required(1, 2),
        recurrent=own,
        bias=operands.optional(3),
        curve=partial(_activated, options["fused_activation_function"]),
        linear=partial(_linear, options),
    )
    state = _as_matrix(make, operands.required(4), own.sizes[0])
    history, hidden = layer.run(make, _steps_first(make, x, options), [state])
    return Results([hidden if x.type.rank == 2 else _steps_first(make, history, options)], {4: hidden})


def _svdf(make: Builder, operands: Operands, options: Table, outputs: Sequence[Value]) -> Results:
    x, features, taps, memory = (operands.required(position, 2) for position in (0, 1, 2, 4))
    rank, filters = options["rank"], taps.sizes[0]
    if rank < 1 or filters % rank:
        raise ModelError(f"{filters} filters do not divide by its rank of {rank}")
    bias = operands.optional(3) or make.constant(np.zeros(filters // rank), np.int32 if has_scale(x) else x.dtype)
    if has_scale(x):
        # TFLite works this multiplier out in float32, so it is stated as the only scale.
        with np.errstate(all="ignore"):
            factor = np.float32(x.q.scale) * np.float32(features.q.scale) / np.float32(memory.q.scale)
        require(np.isfinite(factor), "its memory's scale is zero")
        steps = make.emit(ops.Identity([x]), quant=Quant.of(1, x.real_zero))
        product = ops.FullyConnected([steps, make.constant(features.array, quant=Quant.of(factor))])
        new = make.emit(product, dtype=memory.dtype, quant=Quant.of(1))
    else:
        new = _linear(options, make, x, features, None)
        taps = make.dequantize(taps) if has_scale(taps) else taps
    op = ops.TimeFilter([new, taps, bias, memory])
    result = make.emit(op, outputs[0])
    op.outputs[1].type = replace(memory.type, shape=op.outputs[1].shape)
    # In integers no runtime applies the activation, and the output's range does its work.
    result = result if has_scale(x) else _activated(options["fused_activation_function"], make, result)
    return Results([result], {4: op.outputs[1]})


LAYERS: dict[str, tuple[str, Expand]] = {
    "UNIDIRECTIONAL_SEQUENCE_LSTM": ("UnidirectionalSequenceLSTMOptions", _sequence_lstm),
    "BIDIRECTIONAL_SEQUENCE_LSTM": ("BidirectionalSequenceLSTMOptions", _two_way_lstm),
    "LSTM": ("LSTMOptions", _lstm_step),
    "UNIDIRECTIONAL_SEQUENCE_RNN": ("SequenceRNNOptions", _rnn),
    "RNN": ("RNNOptions", _rnn),
    "SVDF": ("SVDFOptions", _svdf),
}
"""Each layer's table of options, and the function that expands it."""
