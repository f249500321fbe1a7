"""TFLite files of one operator that snugnet reads but never writes."""

import numpy as np

from support.tflite_files import pack, schema


def one_operator(name, inputs, outputs, options=None, custom=None):
    """An input is a constant array, (array, scales) for a quantised one, or (dtype, shape), as an output is."""
    fb = schema()
    model, graph, op, code = fb.ModelT(), fb.SubGraphT(), fb.OperatorT(), fb.OperatorCodeT()
    model.version, model.buffers, model.subgraphs, model.operatorCodes = 3, [fb.BufferT()], [graph], [code]
    graph.tensors, graph.operators = [], [op]
    for index, entry in enumerate([*inputs, *outputs]):
        first, second = entry if isinstance(entry, tuple) else (np.asarray(entry), None)
        tensor, is_constant = fb.TensorT(), isinstance(first, np.ndarray)
        tensor.name, tensor.shape = f"t{index}".encode(), list(first.shape if is_constant else second)
        tensor.type = getattr(fb.TensorType, np.dtype(first.dtype if is_constant else first).name.upper())
        if is_constant:
            tensor.buffer = len(model.buffers)
            model.buffers.append(fb.BufferT())
            model.buffers[-1].data = np.frombuffer(first.tobytes(), np.uint8)
        if is_constant and second is not None:
            tensor.quantization = fb.QuantizationParametersT()
            tensor.quantization.scale, tensor.quantization.zeroPoint = list(second), [0] * len(second)
        graph.tensors.append(tensor)
    op.inputs = list(range(len(inputs)))
    op.outputs = graph.outputs = list(range(len(inputs), len(graph.tensors)))
    graph.inputs = [index for index in op.inputs if not graph.tensors[index].buffer]
    code.builtinCode = fb.BuiltinOperator.CUSTOM if custom else getattr(fb.BuiltinOperator, name)
    code.deprecatedBuiltinCode = min(code.builtinCode, 127)
    if custom:
        code.customCode, op.customOptions = name.encode(), list(custom)
    if options:
        kind, fields = options
        op.builtinOptionsType, op.builtinOptions = getattr(fb.BuiltinOptions, kind), getattr(fb, f"{kind}T")()
        vars(op.builtinOptions).update(fields)
    return pack(model)
