"""TFLite files as LiteRT's object API sees them, for checking and for changing them without snugnet."""

import flatbuffers
import numpy as np
import pytest


def schema():
    return pytest.importorskip("ai_edge_litert.schema_py_generated")


def unpack(data):
    return schema().ModelT.InitFromPackedBuf(bytearray(data), 0)


def pack(model):
    builder = flatbuffers.Builder(1024)
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def operator_names(data):
    model = unpack(data)
    names = {code: name for name, code in vars(schema().BuiltinOperator).items() if isinstance(code, int)}
    return [names[model.operatorCodes[op.opcodeIndex].builtinCode] for op in model.subgraphs[0].operators]


def content(data):
    """All that a file says, apart from how it numbers its buffers and operator codes."""
    model = unpack(data)
    buffers = [b"" if buffer.data is None else bytes(buffer.data) for buffer in model.buffers]
    for graph in model.subgraphs:
        for tensor in graph.tensors:
            tensor.buffer = buffers[tensor.buffer]
        for op in graph.operators or ():
            op.opcodeIndex = model.operatorCodes[op.opcodeIndex]
    for entry in model.metadata or ():
        entry.buffer = buffers[entry.buffer]
    if model.metadataBuffer is not None:
        model.metadataBuffer = [buffers[index] for index in model.metadataBuffer]
    model.buffers = model.operatorCodes = None
    return _plain(model)


def _plain(item):
    if isinstance(item, np.ndarray):
        return item.tobytes()
    if isinstance(item, list):
        return [_plain(each) for each in item]
    return {name: _plain(value) for name, value in vars(item).items()} if hasattr(item, "__dict__") else item
