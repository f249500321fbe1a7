"""TFLite files with variables, recurrent layers and subgraphs, written operator by operator without snugnet."""

import numpy as np

from support.tflite_files import pack, schema


class File:
    def __init__(self):
        self.api = api = schema()
        self.model = api.ModelT()
        self.model.version, self.model.buffers = 3, [api.BufferT()]
        self.model.operatorCodes, self.model.subgraphs = [], []

    def graph(self):
        return Subgraph(self)

    def __bytes__(self):
        return pack(self.model)


class Subgraph:
    """Tensors are their indices."""

    def __init__(self, file):
        self._api, self._model = file.api, file.model
        self.index, self.table = len(file.model.subgraphs), file.api.SubGraphT()
        self.table.tensors, self.table.operators, self.table.inputs, self.table.outputs = [], [], [], []
        file.model.subgraphs.append(self.table)

    def tensor(self, shape, dtype="float32", q=None, variable=False):
        tensor = self._api.TensorT()
        tensor.name = f"g{self.index}t{len(self.table.tensors)}".encode()
        tensor.shape, tensor.isVariable, tensor.hasRank = list(shape), variable, True
        tensor.type = getattr(self._api.TensorType, str(dtype).upper())
        if q:
            tensor.quantization = self._api.QuantizationParametersT()
            tensor.quantization.scale, tensor.quantization.zeroPoint = [q[0]], [q[1]]
        self.table.tensors.append(tensor)
        return len(self.table.tensors) - 1

    def input(self, *description):
        self.table.inputs.append(self.tensor(*description))
        return self.table.inputs[-1]

    def constant(self, data, dtype="float32", q=None):
        data, buffer = np.asarray(data, dtype), self._api.BufferT()
        buffer.data = np.frombuffer(data.tobytes(), np.uint8)
        self._model.buffers.append(buffer)
        index = self.tensor(data.shape, data.dtype, q)
        self.table.tensors[index].buffer = len(self._model.buffers) - 1
        return index

    def op(self, name, inputs, outputs, table=None, **options):
        """Gives the first output."""
        api, code, op = self._api, self._api.OperatorCodeT(), self._api.OperatorT()
        code.builtinCode = getattr(api.BuiltinOperator, name)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        self._model.operatorCodes.append(code)
        op.opcodeIndex, op.inputs, op.outputs = len(self._model.operatorCodes) - 1, list(inputs), list(outputs)
        table = table or name.title().replace("_", "") + "Options"
        if hasattr(api, table):
            op.builtinOptionsType, op.builtinOptions = getattr(api.BuiltinOptions, table), getattr(api, f"{table}T")()
            vars(op.builtinOptions).update(options)
        self.table.operators.append(op)
        return outputs[0] if outputs else None

    def handle(self, name):
        return self.op("VAR_HANDLE", [], [self.tensor([], "resource")], sharedName=name.encode(), container=b"")

    def read(self, handle, *description):
        return self.op("READ_VARIABLE", [handle], [self.tensor(*description)])

    def assign(self, handle, tensor):
        self.op("ASSIGN_VARIABLE", [handle, tensor], [])

    def like(self, tensor, shape=None):
        """A new tensor of this one's type."""
        index = self.tensor(self.table.tensors[tensor].shape if shape is None else shape)
        for field in ("type", "quantization"):
            setattr(self.table.tensors[index], field, getattr(self.table.tensors[tensor], field))
        return index

    def binary(self, name, first, second):
        return self.op(name, [first, second], [self.like(first)])

    def concat(self, parts, axis):
        shapes = np.array([self.table.tensors[part].shape for part in parts])
        shape = [*shapes[0, :axis], shapes[:, axis].sum(), *shapes[0, axis + 1 :]]
        return self.op("CONCATENATION", parts, [self.like(parts[0], shape)], axis=axis)

    def cut(self, tensor, axis, start, stop):
        shape = list(self.table.tensors[tensor].shape)
        begin, shape[axis] = [start * (n == axis) for n in range(len(shape))], stop - start
        operands = [tensor, self.constant(begin, "int32"), self.constant(shape, "int32")]
        return self.op("SLICE", operands, [self.like(tensor, shape)])

    def returns(self, *tensors):
        self.table.outputs = list(tensors)
