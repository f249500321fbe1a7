"""An entry in a file's list of operators as a modelled, a deferred or an opaque operator."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from snugnet.errors import ModelError, UnsupportedError
from snugnet.formats.tflite.decoders import bind, decoder_of, options_name
from snugnet.formats.tflite.node import Node
from snugnet.formats.tflite.records import TensorRecord
from snugnet.formats.tflite.schema import OPERATORS, TABLES
from snugnet.formats.tflite.tables import UNKNOWN, Table, member, new_table
from snugnet.formats.tflite.tensor_reader import text
from snugnet.formats.tflite.vocabulary import DETECTION
from snugnet.ir import Op, Value
from snugnet.ir.ops import Deferred, Opaque

_MOST_OPTION_BYTES = 4096
_ON_COMPLEX_NUMBERS = ("RFFT2D", "COMPLEX_ABS", "REAL", "IMAG", "RESHAPE", "SQUEEZE", "EXPAND_DIMS")


def operator_name(code: Table) -> str:
    # Old files set only the deprecated field, which cannot hold the codes above 127.
    number = max(code["builtin_code"], code["deprecated_builtin_code"])
    name = OPERATORS[number] if 0 <= number < len(OPERATORS) else f"BUILTIN_{number}"
    if name != "CUSTOM":
        return name
    custom = text(code["custom_code"])
    return custom if custom == DETECTION else f"CUSTOM:{custom}"


def read_operator(name: str, table: Table, operands: Sequence[Value | None], outputs: list[Value]) -> Op:
    """`operands` has None for an optional input that is left out."""
    inputs = [value for value in operands if value is not None]
    if decoder_of(name) is None:
        op: Op = Opaque(inputs, type_name=name)
    else:
        try:
            op = _model(name, table, operands, inputs, outputs)
        except UnsupportedError as error:
            op = Opaque(inputs, type_name=name, reason=str(error))
    op.outputs = outputs
    return op


def _model(name: str, table: Table, operands: Sequence[Value | None], inputs: list[Value], outputs: list[Value]) -> Op:
    decoder = decoder_of(name)
    assert decoder is not None
    label = f"{name} {outputs[0].name!r}" if outputs else name
    if not outputs:
        raise ModelError(f"{label}: it has no output")
    if None in operands[: len(inputs)] or not decoder.least <= len(inputs) <= (decoder.most or len(inputs)):
        raise ModelError(f"{label}: it cannot take {len(inputs)} inputs, or lacks one that it needs")
    for value in (*inputs, *outputs):
        if value.dtype.kind == "O" or (value.dtype.kind == "c" and name not in _ON_COMPLEX_NUMBERS):
            raise UnsupportedError(f"tensor {value.name!r} does not hold real numbers of a type that snugnet knows")
        if isinstance(value.source, TensorRecord) and value.source.table["is_variable"]:
            raise UnsupportedError(f"tensor {value.name!r} is a variable")
    if name.startswith("CUSTOM:"):
        options: Table = {"bytes": b"" if table["custom_options"] is None else table["custom_options"].tobytes()}
    else:
        options = _custom_options(label, table) if name == DETECTION else _builtin_options(name, label, table)
    node = Node(name, label, options, tuple(value.type for value in outputs))
    needs = tuple(position for position in decoder.needs if position < len(inputs))
    if any(inputs[position].data is None for position in needs) or any(value.shape is None for value in inputs):
        return Deferred(inputs, type_name=name, needs=needs, bind=partial(bind, node))
    return bind(node, inputs)


def _builtin_options(name: str, label: str, table: Table) -> Table:
    expected, options = options_name(name), table["builtin_options"]
    if options is None:
        return new_table(expected)
    if UNKNOWN in options:
        raise UnsupportedError("it has options that are newer than snugnet")
    given = member("BuiltinOptions", table["builtin_options_type"])
    # Runtimes ignore a table of another kind, and converters do attach such tables to operators that need none.
    if given != expected and expected in TABLES and any(options.values()):
        raise ModelError(f"{label}: it has {given} in place of {expected}")
    return dict(options) if given == expected else new_table(expected)


def _custom_options(label: str, table: Table) -> Table:
    from flatbuffers import flexbuffers

    stored = table["custom_options"]
    damaged = ModelError(f"{label}: its options are missing or damaged")
    if stored is None or len(stored) > _MOST_OPTION_BYTES:
        raise damaged
    try:
        entries = flexbuffers.GetRoot(stored.tobytes()).AsMap
        keys, values = entries.Keys, entries.Values
        found = ((keys[index].AsKey, values[index]) for index in range(min(len(entries), len(stored))))
        return {key: value.Value for key, value in found if value.IsNumeric or value.IsBool}
    except Exception:  # The library checks nothing, so damage can surface as any error.
        raise damaged from None
