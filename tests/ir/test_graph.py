import pickle

import numpy as np
import pytest

from snugnet.errors import ModelError
from snugnet.ir import Graph, Quant, TensorType, Value, limits, ops, validate
from snugnet.ir.memory import lifetimes, live_bytes, peak_bytes
from snugnet.ir.text import outline, parse, show


def diamond():
    return parse("""
        x = input : f32[4]
        c = const [1,2,3,4] : f32[4]
        a = relu x
        b = mul x c
        y = add a b
        return y
    """)


def assert_links_are_true(graph):
    for value in graph.values():
        assert set(value.uses) == {op for op in graph if value in op.inputs}
        assert value.producer is next((op for op in graph if value in op.outputs), None)


def test_edits_keep_the_order_and_the_links():
    graph = diamond()
    relu, _, add = graph.ops
    negated = graph.emit(ops.Unary([relu.input], function="neg"), "a", before=add)
    graph.set_inputs(add, [negated, negated])
    graph.remove(relu)

    assert outline(graph) == ["b = mul x c", "a_1 = neg x", "y = add a_1 a_1"]
    assert relu not in graph and relu.output.producer is None and len(graph) == 3
    assert_links_are_true(graph)


def test_a_fresh_name_was_never_used_before():
    graph = diamond()
    graph.reserve_names(["a_2"])
    graph.remove(graph.ops[0])
    assert [graph.fresh_name(stem) for stem in ("a", "a", "z", "z")] == ["a_1", "a_3", "z", "z_1"]


@pytest.mark.parametrize("duplicate", [Graph.copy, lambda graph: pickle.loads(pickle.dumps(graph))])
def test_a_duplicate_is_equal_and_apart(duplicate):
    graph = diamond()
    twin = duplicate(graph)
    assert show(twin) == show(graph)
    assert_links_are_true(twin)

    twin.ops[0].function = "tanh"
    twin.set_inputs(twin.ops[2], twin.inputs * 2)
    assert show(graph) == show(diamond())
    assert_links_are_true(graph)


def test_a_copy_shares_constants_and_not_nested_graphs():
    graph = diamond()
    graph.add(ops.Opaque([], type_name="Loop", bodies=(diamond(),)))
    twin = graph.copy()
    assert twin.ops[1].inputs[1].data is graph.ops[1].inputs[1].data
    assert len(twin.nested()) == 2 and not set(twin.nested()) & set(graph.nested())


def test_a_chain_50000_deep_copies_and_pickles():
    graph, kind = Graph(), TensorType(np.dtype("f4"), (2,))
    values = [Value(f"t{index}", kind) for index in range(50_001)]
    for index in range(50_000):
        graph.add(ops.Identity([values[index]], outputs=[values[index + 1]]))
    graph.inputs, graph.outputs = values[:1], values[-1:]

    twin = pickle.loads(pickle.dumps(graph.copy()))

    assert len(twin) == 50_000
    assert twin.outputs[0].producer.input.name == "t49999"


def test_frozen_defaults_become_constants():
    graph = parse("x = input : f32[1]\nd = input default 2 : f32[1]\ny = mul x d\nreturn y")
    graph.freeze_defaults()
    assert not graph.defaults and graph.ops[0].inputs[1].array.tolist() == [2]


def test_memory_counts_what_is_alive_and_no_constants():
    graph = parse("""
        x = input : i8[N,10] q(1.0, 0)
        c = const 1 : f32[10]
        early = dequantize x : f32
        a = mul early c
        b = relu a
        y = mean b axes=(1)
        return y, early
    """)
    spans = {value.name: span for value, span in lifetimes(graph).items()}
    assert spans == {"x": (0, 0), "early": (0, 3), "a": (1, 2), "b": (2, 3), "y": (3, 3)}
    assert live_bytes(graph) == [50, 80, 120, 84]
    assert (peak_bytes(graph), peak_bytes(Graph())) == (120, 0)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda graph: graph.set_inputs(graph.ops[0], graph.outputs), "a cycle"),
        (lambda graph: graph.inputs.clear(), "nothing defines it"),
        (lambda graph: graph.remove(graph.ops[2]), "the model's output reads tensor 'y'"),
        (lambda graph: graph.inputs.append(graph.outputs[0]), "'y' is defined twice"),
        (lambda graph: setattr(graph.outputs[0], "data", np.zeros(4, "f4")), "writes to the constant"),
        (lambda graph: setattr(graph.ops[1].inputs[1], "data", np.zeros(3, "f4")), r"holds float32\[3\]"),
    ],
)
def test_validation_names_broken_wiring(damage, cause):
    graph = diamond()
    damage(graph)
    with pytest.raises(ModelError, match=cause):
        validate(graph)


@pytest.mark.parametrize(
    ("shape", "quant", "cause"),
    [
        ((-1, 2), None, "negative size"),
        ((1,) * (limits.MAX_RANK + 1), None, "axes; the limit"),
        ((0, 2**20, 2**20), None, "beyond the limit"),
        ((2,), Quant((1.0, 2.0), (0,), 0), "2 scales and 1 zero points"),
        ((3,), Quant.of([1, 2], 0, 0), "2 scales on axis 0"),
        ((2,), Quant.of([1, 2], 0, 1), "2 scales on axis 1"),
        ((2,), Quant.of(1, 128), "zero point outside"),
        ((2,), Quant.of(-1), "negative or not a number"),
        ((2,), Quant.of([1, np.nan], 0, 0), "negative or not a number"),
    ],
)
def test_validation_names_a_broken_tensor(shape, quant, cause):
    graph = Graph()
    graph.inputs = [Value("x", TensorType(np.dtype("i1"), shape, quant))]
    with pytest.raises(ModelError, match=f"tensor 'x' .*{cause}"):
        validate(graph)
