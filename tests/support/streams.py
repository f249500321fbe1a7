"""Running a model over successive inputs, beside an oracle."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import snugnet
from snugnet.formats import running_form
from snugnet.reference import evaluate
from snugnet.runtime.state import Variables
from support.native import noise
from support.onnx_files import normal
from support.oracles import assert_agree
from support.tflite_builder import File


def onnx_layer(kind, steps=4, lengths=None, **attributes):
    directions, rows = 1 + (attributes.get("direction") == "bidirectional"), {"LSTM": 20, "GRU": 15, "RNN": 5}[kind]
    shapes = {"w": (rows, 3), "r": (rows, 5), "b": (2 * rows,), "lengths": None, "h": (2, 5)}
    shapes |= {"c": (2, 5), "p": (15,)} if kind == "LSTM" else {}
    arrays = {name: normal(directions, *shape, seed=ord(name)) for name, shape in shapes.items() if shape}
    arrays |= {"lengths": np.array(lengths, np.int32)} if lengths else {}
    outputs = ["y", "last", "cell"][: 2 + (kind == "LSTM")]
    node = helper.make_node(
        kind, ["x", *(name * (name in arrays) for name in shapes)], outputs, hidden_size=5, **attributes
    )
    graph = helper.make_graph(
        [node],
        "layer",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [steps, 2, 3])],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(array, name) for name, array in arrays.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8).SerializeToString()


def keras_loop(steps=12, rows="hidden"):
    """A plain recurrent layer as Keras writes it. Its output has the hidden states, or `rows` of something else."""
    rng, file = np.random.default_rng(0), File()
    main, test, body = (file.graph() for _ in range(3))
    kinds = ([], "int32"), ([steps, 1, 5],), ([1, 5],), ([steps, 1, 3],)
    carried = [*(main.constant(np.zeros(shape), *dtype) for shape, *dtype in kinds[:3]), main.input(*kinds[3])]
    results = [main.like(each) for each in carried]
    main.op("WHILE", carried, results, condSubgraphIndex=1, bodySubgraphIndex=2)
    main.returns(results[1])
    count, *_ = (test.input(*kind) for kind in kinds)
    test.returns(test.op("LESS", [count, test.constant(steps, "int32")], [test.tensor([], "bool")]))

    def dense(x, depth):
        return body.op("FULLY_CONNECTED", [x, body.constant(rng.normal(0, 0.5, (5, depth))), -1], [body.tensor([1, 5])])

    def reshaped(x, *shape):
        return body.op("RESHAPE", [x, body.constant(shape, "int32")], [body.like(x, shape)], newShape=shape)

    def cut(start, size):
        part = body.op("SLICE", [array, start, size], [body.tensor([1, 1, 5])])
        body.table.tensors[part].shapeSignature = [-1, 1, 5]
        return part

    count, array, hidden, sequence = (body.input(*kind) for kind in kinds)
    following = body.binary("ADD", count, body.constant(1, "int32"))
    total = body.binary("ADD", dense(body.op("GATHER", [sequence, count], [body.tensor([1, 3])]), 3), dense(hidden, 5))
    hidden = body.op("TANH", [total], [body.like(total)])
    size, start = (
        body.concat([reshaped(n, 1), body.constant([m, m], "int32")], 0) for n, m in ((count, -1), (following, 0))
    )
    before, after = cut(body.constant([0] * 3, "int32"), size), cut(start, body.constant([-1] * 3, "int32"))
    row = reshaped(hidden if rows == "hidden" else total, 1, 1, 5)
    body.returns(following, body.op("CONCATENATION", [before, row, after], [body.like(array)]), hidden, sequence)
    return bytes(file)


def frames(session, count):
    return [noise(session, seed=seed) for seed in range(count)]


def assert_follows(data, oracle, steps=6, native=True, session=None):
    """The session, after a reset too, and the reference."""
    session, run = session or snugnet.Session(data), oracle(data)
    assert not (native and session.fallbacks)
    stream = frames(session, steps)
    expected = [[np.array(array) for array in run(inputs)] for inputs in stream]
    graph, memory = running_form(snugnet.load(data)).graph, Variables()
    assert_agree(evaluate(graph, stream[0]), expected[0])
    for inputs, outputs in zip(stream, expected, strict=True):
        assert_agree(memory.evaluate(graph, inputs), outputs)
        assert_agree(session.run(inputs), outputs)
    session.reset()
    for inputs, outputs in zip(stream[:2], expected, strict=False):
        assert_agree(session.run(inputs), outputs)
    return session
