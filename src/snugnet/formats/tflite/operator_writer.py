"""An operator's table: the one it was read from while that still holds, or else a new one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from snugnet.errors import UnsupportedError
from snugnet.formats.tflite.decoders import options_name
from snugnet.formats.tflite.encoders import encode
from snugnet.formats.tflite.entry import Entry, require
from snugnet.formats.tflite.records import OperatorRecord, state_of
from snugnet.formats.tflite.schema import OPERATORS, UNIONS
from snugnet.formats.tflite.tables import Table, new_table
from snugnet.formats.tflite.tensor_writer import stays_packed
from snugnet.formats.tflite.versions import version_for
from snugnet.ir import Op, Value, ops

_LAST_DEPRECATED_CODE = 127
_OPTION_TAGS = {name: tag for tag, name in enumerate(UNIONS["BuiltinOptions"])}


@dataclass(frozen=True)
class Written:
    """The indices in `table` are not yet those of the new file."""

    code: Table
    table: Table
    operands: Sequence[Value | None]
    intermediates: Sequence[Value] = ()


def write_operator(op: Op) -> Written:
    try:
        return _write(op)
    except UnsupportedError as error:
        raise UnsupportedError(f"cannot write {op.label} to a .tflite file: {error}") from None


def find_refusal(op: Op) -> str | None:
    try:
        _write(op)
    except UnsupportedError as error:
        return str(error)
    return None


def name_of(op: Op) -> str:
    """The operator's name in the schema, or a custom operator's own."""
    if isinstance(op.source, OperatorRecord) and _still_holds(op.source, op):
        return op.source.name.removeprefix("CUSTOM:")
    return op.kind if find_refusal(op) else encode(op).name.removeprefix("CUSTOM:")


def _write(op: Op) -> Written:
    record = op.source if isinstance(op.source, OperatorRecord) else None
    if record is not None and _still_holds(record, op):
        operands = [op.inputs[each] if isinstance(each, int) else each for each in record.operands]
        return Written(record.code, record.table, operands, record.intermediates)
    require(not isinstance(op, ops.Deferred), "its attributes are computed, in the manner of another format")
    entry = encode(op)
    if record is not None and record.name != entry.name:
        record = None
    operands = [
        Value.constant(f"{op.output.name}/operand_{position}", each) if isinstance(each, np.ndarray) else each
        for position, each in enumerate(entry.operands)
    ]
    version = max(version_for(op, entry), record.code["version"] if record else 1)
    return Written(_code(entry, version), _table(entry, record), operands)


def _still_holds(record: OperatorRecord, op: Op) -> bool:
    if isinstance(op, ops.Opaque | ops.Deferred):
        return len(op.inputs) == sum(isinstance(each, int) for each in record.operands)
    if isinstance(op, ops.Conv) and op.bias is None and op.input.quant is not None:
        return False
    if record.name == "DENSIFY" and not stays_packed(op.input):
        return False
    return record.state == state_of(op)


def _code(entry: Entry, version: int) -> Table:
    custom = entry.custom_options is not None
    number = OPERATORS.index("CUSTOM" if custom else entry.name)
    return new_table(
        "OperatorCode",
        builtin_code=number,
        deprecated_builtin_code=min(number, _LAST_DEPRECATED_CODE),
        custom_code=entry.name.encode() if custom else None,
        version=version,
    )


def _table(entry: Entry, record: OperatorRecord | None) -> Table:
    """Whatever the IR does not model stays as the record has it."""
    table = dict(record.table) if record else new_table("Operator")
    if entry.custom_options is not None:
        return table | {"custom_options": np.frombuffer(entry.custom_options, np.uint8)}
    tag = _OPTION_TAGS.get(options_name(entry.name), 0)
    kept = table["builtin_options"] if table["builtin_options_type"] == tag else None
    # LiteRT would otherwise leave the formula for int16 sums that TFLite Micro and the reference use.
    options = {"pot_scale_int16": False} if entry.name in ("ADD", "SUB") else {}
    options |= (kept or {}) | entry.options
    return table | {"builtin_options_type": tag, "builtin_options": options if tag else None}
