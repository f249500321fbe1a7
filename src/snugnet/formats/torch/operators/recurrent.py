"""LSTM, GRU and RNN, and their cells."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from snugnet.errors import ModelError, UnsupportedError
from snugnet.formats.torch.converters import Region, TorchBuilder, converts, shape_of
from snugnet.ir import Value, ops, recurrent
from snugnet.ir.builder import Builder


def _relu(make: Builder, x: Value) -> Value:
    return make.unary("relu", x)


def _layer(
    b: TorchBuilder,
    kind: str,
    weights: Value,
    own: Value,
    bias: Value | None = None,
    own_bias: Value | None = None,
    projection: Value | None = None,
) -> recurrent.RecurrentUnit:
    if kind == "gru":
        return recurrent.Gru(weights=weights, recurrent=own, bias=bias, recurrent_bias=own_bias)
    bias = b.binary("add", bias, own_bias) if bias and own_bias else bias or own_bias
    if kind == "lstm":
        return recurrent.Lstm(
            weights=weights, recurrent=own, bias=bias, projection=(projection, None, 0) if projection else None
        )
    return recurrent.Rnn(
        weights=weights, recurrent=own, bias=bias, curve=_relu if kind == "rnn_relu" else recurrent.tanh
    )


def _swapped(b: TorchBuilder, x: Value) -> Value:
    first, second, last = shape_of(x)
    return (
        b.reshape(x, (second, first, last)) if 1 in (first, second) and x.type.is_static else b.transpose(x, (1, 0, 2))
    )


def _stack(
    kind: str,
    b: TorchBuilder,
    x: Value,
    hx: Value | Sequence[Value],
    params: Sequence[Value],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[Value]:
    if not isinstance(has_biases, bool):
        raise UnsupportedError("it takes a packed sequence; give it a padded tensor")
    if train and dropout and num_layers > 1:
        raise UnsupportedError("the layer is in training mode: call .eval() first")
    states, directions = [hx] if isinstance(hx, Value) else hx, 1 + bidirectional
    each, rest = divmod(len(params), max(num_layers * directions, 1))
    if rest or each - 2 * has_biases not in (2, 3) or any(value.type.rank != 3 for value in (x, *states)):
        raise ModelError("its tensors do not suit its layers")
    x, finals = _swapped(b, x) if batch_first else x, []
    for level in range(num_layers):
        histories = []
        for number in range(level * directions, (level + 1) * directions):
            weights, own, *others = params[number * each : (number + 1) * each]
            layer = _layer(b, kind, weights, own, *[None] * (2 - 2 * has_biases), *others)
            initial = [b.part(state, Region(0, number, number + 1, squeeze=True)) for state in states]
            history, *final = layer.run(b, x, initial, reverse=number % directions == 1)
            histories.append(history)
            finals.append([b.emit(ops.Unsqueeze([value], axes=(0,))) for value in final])
        x = b.concat(histories, 2)
    return [_swapped(b, x) if batch_first else x, *(b.concat(parts, 0) for parts in zip(*finals, strict=True))]


def _cell(
    kind: str,
    b: TorchBuilder,
    x: Value,
    hx: Value | Sequence[Value],
    w_ih: Value,
    w_hh: Value,
    b_ih: Value | None = None,
    b_hh: Value | None = None,
) -> Value | list[Value]:
    """A layer of one step, so that it is quantised as a layer is."""
    sequence, states = b.emit(ops.Unsqueeze([x], axes=(0,))), [hx] if isinstance(hx, Value) else hx
    _, *final = _layer(b, kind, w_ih, w_hh, b_ih, b_hh).run(b, sequence, states)
    return final if kind == "lstm" else final[0]


for _kind in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
    converts(_kind)(partial(_stack, _kind))
    converts(f"{_kind}_cell")(partial(_cell, _kind))
