import textwrap

import numpy as np
import pytest
from support.shared import model_names, model_path

import snugnet
from snugnet.errors import ModelError, UnsupportedError
from snugnet.ir import Graph, Quant, TensorType, Value, ops, text
from snugnet.ir.text import outline, parse, show


def described(graph):
    """All that a graph holds, in a form that compares."""
    number = {value: index for index, value in enumerate(graph.values())}

    def content(array):
        return None if array is None else array.tolist() if array.dtype == object else array.tobytes()

    def attributes(op):
        found = {name: value for name, value in op.attributes().items() if name not in ("bind", "define")}
        return {**found, "bodies": [described(body) for body in found.get("bodies", ())]}

    return (
        graph.name,
        [(value.name, value.type, content(value.data), content(graph.defaults.get(value))) for value in number],
        [(type(op), op.name, attributes(op), [number[v] for v in (*op.inputs, *op.outputs)]) for op in graph],
        [number[value] for value in (*graph.inputs, *graph.outputs)],
    )


def assert_round_trip(graph):
    assert described(parse(show(graph), check=False)) == described(graph)


def test_the_documented_example_parses_and_infers_its_types():
    graph = parse(textwrap.dedent(text.__doc__.split("\n\n")[1]))

    assert outline(graph) == [
        "border = pad x widths=((0,0),(1,0),(0,2),(0,0)) fill=-3",
        "y = conv border w b strides=(2,2) padding=same_upper activation=relu",
        "left, right = split y axis=3 parts=2",
        "total = add left right",
        "real = dequantize total",
    ]
    assert graph.ops[0].output.type == TensorType(np.dtype("i1"), (1, 7, 8, 2), Quant.of(0.5, -3))
    assert graph.ops[1].padding is ops.Same.UPPER
    assert graph.outputs[0].type == TensorType(np.dtype("f4"), (1, 4, 4, 2))
    assert_round_trip(graph)


@pytest.mark.parametrize("name", ["", "return", "q", "input", "a b;c:0", "7", '"\\\n\x1b[31m', "é\udc80", "x@2", "nan"])
def test_odd_and_repeated_names_come_back(name):
    graph = Graph(name)
    graph.inputs = [Value(name, TensorType(np.dtype("f4"), (name, None, 3), resizable=frozenset({2})))]
    output = Value(name, graph.inputs[0].type)
    graph.add(ops.Binary([graph.inputs[0], Value.constant(name, np.float32(2))], outputs=[output], function="add"))
    graph.ops[0].name, graph.outputs = name, [output]

    assert_round_trip(graph)
    assert show(graph).replace("\n", "").isprintable()


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "i4", "i8", "u8", "f2", "f4", "f8", "?", "c8"])
@pytest.mark.parametrize("shape", [(), (0,), (3, 4), (10, 10)])
def test_constants_come_back_bit_for_bit(dtype, shape):
    count = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.random.default_rng(1).integers(0, 2 if dtype == "?" else 256, count, np.uint8)
    graph = Graph()
    graph.outputs = [Value.constant("c", raw.view(dtype).reshape(shape))]

    assert_round_trip(graph)


def test_opaque_and_deferred_operators_and_defaults_come_back():
    graph = parse("""
        x = input : f32[N,2]
        k = input default [1,2] : i64[2]
        words = const ["a", base64("/w==")] : object[2]
        w = const 3 : u8[2] q([0.1,inf], [1,2], axis=0)
        a, b = opaque x words w type_name=If bodies=({
            x = input : f32[N,2]
            y = clip x alpha=-inf beta=1e-07
            return y
        }) : f32[...], bool[]
        = opaque a type_name="Assign Variable"
        c = deferred a k type_name=Reshape needs=(1)
        return c, b
    """)

    assert_round_trip(graph)
    with pytest.raises(UnsupportedError):
        graph.ops[-1].bind([])


@pytest.mark.parametrize("name", [name for name in model_names(".tflite", ".onnx") if "mobilenet_v2_224" not in name])
def test_real_models_come_back(name):
    assert_round_trip(snugnet.load(model_path(name)).graph)


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("y = relu z", "'z' is not defined"),
        ("y = convolve x", "no operator 'convolve'"),
        ("y = softmax x axes=1", "no attribute 'axes'"),
        ("y = softmax x", "axis"),
        ("y = pad x widths=((1,1)) mode=mirror", "mode cannot be 'mirror'"),
        ("x = relu x", "defined twice"),
        ("c = const [1,2,3] : i8[2]", "cannot reshape"),
        ("c = const __import__('os')", "expected the end of the line"),
    ],
)
def test_a_mistake_is_named_with_its_line(line, problem):
    with pytest.raises(ModelError, match=f"line 2: .*{problem}"):
        parse(f"x = input : f32[4]\n{line}\nreturn x")


def test_an_activation_may_be_spelt_none():
    graph = parse("x = input : f32[2]\ny = add x x activation=none\nreturn y")
    assert graph.ops[0].activation == "none"
