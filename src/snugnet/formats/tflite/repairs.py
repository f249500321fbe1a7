"""Mending what old converters wrote and today's runtimes refuse."""

from __future__ import annotations

from dataclasses import replace

from snugnet.formats.tflite.records import TensorRecord
from snugnet.formats.tflite.tensor_writer import record_of
from snugnet.formats.tflite.vocabulary import INT4
from snugnet.ir import Model


def mend_quantised_axes(model: Model) -> int:
    """Let each tensor state the axis that its scales lie along, and count those that stated another."""
    mended = 0
    for value in (value for graph in model.graphs() for value in graph.values()):
        record, quant = value.source, value.quant
        if not isinstance(record, TensorRecord) or quant is None or quant.axis is None or quant != record.type.quant:
            continue
        stated = record.table["quantization"]
        if stated["quantized_dimension"] != quant.axis:
            table = record.table | {"quantization": stated | {"quantized_dimension": quant.axis}}
            value.source = replace(record, table=table)
            mended += 1
    return mended


def mend_stored_sizes(model: Model) -> None:
    """Store each resizable tensor's true sizes in place of TensorFlow's 1s, since TFLite Micro takes them as final."""
    for value in (value for graph in model.graphs() for value in graph.values()):
        record = value.source
        if isinstance(record, TensorRecord) and value.type.resizable and value.type.is_static:
            stored = record.table["shape"] or ()
            if len(stored) == len(value.sizes) and stored != value.sizes:
                value.source = replace(record, table=record.table | {"shape": value.sizes})


def unpack_weights(model: Model) -> None:
    """Let weights of 4 bits be written as int8."""
    for value in (
        value for graph in model.graphs() for value in graph.values() if value.quant and value.data is not None
    ):
        if value.q.bits or ((record := record_of(value)) and record.table["type"] == INT4):
            value.type, value.source = replace(value.type, quant=replace(value.q, bits=None)), None
