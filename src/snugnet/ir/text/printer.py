"""From a graph to its text."""

from __future__ import annotations

import base64
import json
import re
import textwrap
from collections import Counter
from dataclasses import MISSING, fields
from typing import Any

import numpy as np

from snugnet.ir.graph import Graph
from snugnet.ir.ops import Op
from snugnet.ir.text.vocabulary import RESERVED, WORD, dtype_word
from snugnet.ir.types import Array, Quant, TensorType
from snugnet.ir.value import Value

_LONGEST_LIST = 64


def show(graph: Graph) -> str:
    """The whole graph. Only the readers' source records and a Deferred operator's `bind` are left out."""
    names = _names(graph)
    lines = [f"graph {_word(graph.name)}"] if graph.name else []
    lines += [f"{names[value]} = input : {_type(value.type)}" for value in graph.inputs]
    lines += [f"{names[v]} = input default {_data(data)} : {_type(v.type)}" for v, data in graph.defaults.items()]
    unshown = {value for value in names if value.data is not None} - {*graph.inputs}

    def show_constants(values: list[Value]) -> None:
        for value in values:
            if value in unshown:
                unshown.remove(value)
                lines.append(f"{names[value]} = const {_data(value.array)} : {_type(value.type)}")

    for op in graph:
        show_constants(op.inputs)
        name = f" name={_word(op.name)}" if op.name else ""
        types = ", ".join(_type(value.type) for value in op.outputs)
        lines.append(_statement(op, names) + name + (f" : {types}" if types else ""))
    show_constants(graph.outputs)
    lines.append(f"return {', '.join(names[value] for value in graph.outputs)}".rstrip())
    return "\n".join(lines)


def outline(graph: Graph) -> list[str]:
    """One line for each operator, without types or the constants' contents."""
    names = _names(graph)
    return [_statement(op, names) for op in graph]


def stated_attributes(op: Op) -> dict[str, str]:
    """The text of each attribute that is neither at its default nor spelt out in the operator's kind."""
    stated = {name: value for name, value in op.attributes().items() if name != "function" and not callable(value)}
    for entry in fields(op):
        if entry.name in stated and entry.default is not MISSING and _is_default(op, entry.name, entry.default):
            del stated[entry.name]
    return {name: _literal(value) for name, value in stated.items()}


def _is_default(op: Op, name: str, default: object) -> bool:
    # An operator may fill an empty default in when it is made, as a window does its dilations.
    value = getattr(op, name)
    return bool(value == (getattr(op.clone([], **{name: default}), name) if default == () else default))


def _names(graph: Graph) -> dict[Value, str]:
    seen: Counter[str] = Counter()
    names = {}
    for value in graph.values():
        seen[value.name] += 1
        names[value] = _word(value.name) + (f"@{seen[value.name]}" if seen[value.name] > 1 else "")
    return names


def _statement(op: Op, names: dict[Value, str]) -> str:
    word = op.kind if "function" in op.attribute_names() else op.mnemonic()
    operands = [names[value] for value in op.inputs]
    attributes = [f"{name}={text}" for name, text in stated_attributes(op).items()]
    return " ".join([", ".join(names[value] for value in op.outputs), "=", word, *operands, *attributes]).lstrip()


def _word(text: str) -> str:
    return text if re.fullmatch(WORD, text) and text not in RESERVED else json.dumps(text)


def _literal(value: Any) -> str:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str):
        return _word(str(value))
    if isinstance(value, bytes):
        return _base64(value)
    if isinstance(value, tuple | list):
        return f"({','.join(map(_literal, value))})"
    if isinstance(value, Graph):
        return "{\n" + textwrap.indent(show(value), "    ") + "\n}"
    return repr(value).lower()


def _base64(content: bytes) -> str:
    return f'base64("{base64.b64encode(content).decode()}")'


def _data(array: Array) -> str:
    if array.dtype.kind in "bO" or (array.dtype.kind in "iu" and array.size <= _LONGEST_LIST):
        return f"[{','.join(map(_literal, array.flat))}]"
    if array.dtype.kind == "f" and array.size <= _LONGEST_LIST and not np.isnan(array).any():
        return f"[{','.join(map(str, array.flat))}]"
    return _base64(array.tobytes())


def _type(type: TensorType) -> str:
    sizes = ["..."]
    if type.shape is not None:
        sizes = [
            "?" if size is None else _literal(size) + "?" * (axis in type.resizable)
            for axis, size in enumerate(type.shape)
        ]
    return f"{_word(dtype_word(type.dtype))}[{','.join(sizes)}]" + (f" {_quant(type.quant)}" if type.quant else "")


def _quant(quant: Quant) -> str:
    scales = ",".join(map(str, np.array(quant.scales, np.float32)))
    if quant.per_tensor:
        return f"q({scales}, {quant.zero_point})"
    zero_points = ",".join(map(str, quant.zero_points))
    shared = len(set(quant.zero_points)) == 1
    return f"q([{scales}], {quant.zero_points[0] if shared else f'[{zero_points}]'}, axis={_literal(quant.axis)})"
