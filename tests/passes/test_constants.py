"""Folding constants and sizes, on graphs as exporters write them."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from support import oracles
from support.equivalence import assert_same_tensors, kinds
from support.shared import model_path

import snugnet
from snugnet.formats import to_bytes
from snugnet.ir.text import outline, parse
from snugnet.passes.constants import CONSTANT_RULES, FILE_CONSTANT_RULES
from snugnet.passes.engine import apply_rules, rewrite


@pytest.mark.parametrize(
    ("constant", "leaves_a_file"),
    [
        ("c = const random(seed=1) : f32[8,64]\n k = transpose c order=(1,0)", True),
        ("c = const random(seed=1) : i8[64,8] q(0.5, 1)\n k = dequantize c : f32", False),
        ("c = const random(seed=1) : f16[64,8]\n k = cast c : f32", False),
        ("c = const random(seed=1) : f32[64,8]\n k = identity c", False),
        ("k = fill shape=(64,8) value=2 : f32", False),
    ],
)
def test_a_file_keeps_its_weights_as_they_are_stored(constant, leaves_a_file):
    before = parse(f"x = input : f32[64,8]\n {constant}\n y = add x k\n return y")
    for rules, folds in ((CONSTANT_RULES, True), (FILE_CONSTANT_RULES, leaves_a_file)):
        after, _ = rewrite(before, rules)
        assert (kinds(after) == ["add"]) == folds
        assert_same_tensors(before, after)


def test_only_known_sizes_are_picked_from_a_shape():
    graph = parse("""
        x = input : i32[1?,5,N]
        sizes = shape_of x : i32
        batch = slice sizes ranges=((0,1,1))
        height = slice sizes ranges=((1,2,1))
        y = add batch height
        return y
    """)
    after, _ = rewrite(graph, CONSTANT_RULES)
    assert kinds(after) == ["shape_of", "slice", "add"]
    assert after.outputs[0].producer.inputs[1].array.tolist() == [5]


def test_identity_goes_unless_it_relabels_or_links_two_names():
    graph = parse("""
        x = input : i8[4] q(0.5, 0)
        a = identity x
        b = identity a : q(0.25, 0)
        y = relu b
        z = identity x
        return y, z
    """)
    assert outline(rewrite(graph, CONSTANT_RULES)[0]) == ["b = identity x", "y = relu b", "z = identity x"]


def computed_reshape(target):
    """x is [N,C,H,4], and `target` lists numbers and the names of its axes."""
    constants, nodes, parts = [numpy_helper.from_array(np.array([0]), "zero")], [], []
    for place, size in enumerate(target):
        number = np.array("NCH".index(size)) if isinstance(size, str) else np.array([size])
        constants.append(numpy_helper.from_array(number, f"c{place}"))
        parts.append(f"u{place}" if isinstance(size, str) else f"c{place}")
        if isinstance(size, str):
            nodes.append(helper.make_node("Gather", ["sizes", f"c{place}"], [f"g{place}"]))
            nodes.append(helper.make_node("Unsqueeze", [f"g{place}", "zero"], [f"u{place}"]))
    nodes.insert(0, helper.make_node("Shape", ["x"], ["sizes"]))
    nodes += [
        helper.make_node("Concat", parts, ["target"], axis=0),
        helper.make_node("Reshape", ["x", "target"], ["y"]),
    ]
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["N", 6, "H", 4])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, [None] * len(target))
    graph = helper.make_graph(nodes, "g", [x], [y], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()


@pytest.mark.parametrize(
    ("target", "shape"),
    [
        (["N", -1], (0, -1)),
        (["N", "C", "H", 2, 2], (0, 6, 0, 2, 2)),
        (["N", -1, "H"], (0, 24, 0)),
        ([-1, "C"], (-1, 6)),
        (["H", "N", -1], None),
    ],
)
def test_computed_target_becomes_one_that_suits_every_size(target, shape):
    data = computed_reshape(target)
    model = snugnet.load(data)
    apply_rules(model.graph, FILE_CONSTANT_RULES)

    assert getattr(model.graph.ops[-1], "shape", None) == shape
    for sizes in ((1, 6, 5, 4), (3, 6, 2, 4)):
        x = np.arange(np.prod(sizes), dtype=np.float32).reshape(sizes)
        want, got = (oracles.onnxruntime(each)([x])[0] for each in (data, to_bytes(model)))
        np.testing.assert_array_equal(got, want, strict=True)


def test_keras_flatten_stays_right_for_a_resized_batch():
    original = snugnet.load(model_path("keras_mobilenet_v1_025_128_int8.tflite"))
    model = original.copy()
    apply_rules(model.graph, FILE_CONSTANT_RULES)

    assert "shape_of" in kinds(original.graph) and not {"shape_of", "slice", "stack"} & set(kinds(model.graph))
    batch = np.random.default_rng(0).integers(0, 127, (3, 128, 128, 3)).astype(model.graph.inputs[0].dtype)
    assert snugnet.verify(original, model, input=batch, runtime="litert")
