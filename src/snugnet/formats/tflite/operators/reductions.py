"""Softmax, and operators that reduce axes."""

from __future__ import annotations

from snugnet.formats.tflite.decoders import decodes
from snugnet.formats.tflite.encoders import encodes, require_int8_output
from snugnet.formats.tflite.entry import Entry, integers, require
from snugnet.formats.tflite.node import Node
from snugnet.formats.tflite.vocabulary import (
    FUNCTION_NAMES,
    REDUCTIONS,
    TYPE_CODES,
)
from snugnet.ir import Op, ops


@decodes("SOFTMAX", "LOG_SOFTMAX")
def _decode_softmax(node: Node) -> Op:
    beta = float(node.options.get("beta", 1.0))
    return ops.Softmax(list(node.inputs), axis=node.axis(-1), beta=beta, log=node.name == "LOG_SOFTMAX")


@decodes(*REDUCTIONS, inputs=2, needs=(1,), options="ReducerOptions")
def _decode_reduce(node: Node) -> Op:
    axes, keep_dims = node.axes(node.integers(1)), bool(node.options["keep_dims"])
    return ops.Reduce([node.inputs[0]], function=REDUCTIONS[node.name], axes=axes, keep_dims=keep_dims)


@decodes("ARG_MAX", "ARG_MIN", inputs=2, needs=(1,))
def _decode_arg_reduce(node: Node) -> Op:
    axis = node.axis(node.integers(1, 1)[0])
    return ops.ArgReduce([node.inputs[0]], function="max" if node.name == "ARG_MAX" else "min", axis=axis)


@encodes(ops.Softmax)
def _encode_softmax(op: ops.Softmax) -> Entry:
    require(op.axis + 1 == op.input.type.rank, "TFLite's softmax works on the last axis")
    if op.log:
        require(op.beta == 1, "TFLite's LOG_SOFTMAX has no factor")
        return Entry("LOG_SOFTMAX", op.inputs)
    require_int8_output(op)
    return Entry("SOFTMAX", op.inputs, {"beta": op.beta})


@encodes(ops.Reduce)
def _encode_reduce(op: ops.Reduce) -> Entry:
    return Entry(FUNCTION_NAMES[op.function], [op.input, integers(op.axes)], {"keep_dims": op.keep_dims})


@encodes(ops.ArgReduce)
def _encode_arg_reduce(op: ops.ArgReduce) -> Entry:
    require(not (op.keep_dims or op.last), "TFLite's form of it drops the axis and finds the first index")
    return Entry(op.kind.upper(), [op.input, integers(op.axis)], {"output_type": TYPE_CODES[op.output.dtype]})
