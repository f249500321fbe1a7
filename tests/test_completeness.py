"""Whatever an operator lacks is named here, so that no omission is silent."""

import dataclasses
import pickle
from functools import cache
from io import BytesIO

import numpy as np
import pytest
from support.native import model_of
from support.single_ops import GENERATORS, make

from snugnet.codegen import host
from snugnet.codegen.isa import Isa
from snugnet.codegen.kernel import Kernel
from snugnet.codegen.kernels.formulas import Formula
from snugnet.discovery import import_all
from snugnet.formats.onnx.encoders import ENCODERS
from snugnet.formats.tflite.encoders import encoder_of
from snugnet.ir import Op, ops
from snugnet.ir.flat import FlatPickler
from snugnet.ir.orders import inverse
from snugnet.passes.engine import Editor
from snugnet.passes.layout.carry import transpose_around
from snugnet.plan.lowering import lowerings_of
from snugnet.plan.planner import Planner
from snugnet.reference import evaluate
from snugnet.reference.semantics import semantics_of


def descendants(kind):
    return {kind, *(each for child in kind.__subclasses__() for each in descendants(child))}


OPERATORS = sorted(
    (
        kind
        for kind in descendants(Op)
        if kind.__module__.startswith("snugnet.ir.") and not kind.__subclasses__()
        if not issubclass(kind, ops.Opaque | ops.Deferred)
        # No file holds these as they are, so the tests of state, recurrence and control flow start from files.
        if not issubclass(kind, ops.Control | ops.StateAccess | ops.Cell)
    ),
    key=lambda kind: kind.__name__,
)
each_operator = pytest.mark.parametrize("kind", OPERATORS, ids=lambda kind: kind.__name__)

REFUSALS = {
    "tflite": {
        ops.DynamicQuantize: "it is part of a hybrid layer",
        ops.Fourier: "it is spelled as a matrix product",
        ops.NonMaxSuppression: "its output has no fixed size",
        ops.Norm: "it is spelled by means and products",
        ops.BatchNorm: "it is folded, or spelled as a product and a sum",
    },
    "onnx": {
        ops.BatchToSpace: "it is spelled as a transposition",
        ops.SpaceToBatch: "it is spelled as a transposition",
        ops.ComplexPart: "it is spelled as matrix products",
        ops.RealFourier: "it is spelled as matrix products",
        ops.DetectionPostProcess: "it is spelled around ONNX's suppression",
        ops.PickBoxes: "it is spelled around ONNX's suppression",
    },
    "kernels": {
        ops.BatchNorm: "it is folded",
        ops.ComplexPart: "it is spelled as matrix products",
        ops.RealFourier: "it is spelled as matrix products",
        ops.Fourier: "the reference runs it, and an export spells it as a matrix product",
        ops.NonMaxSuppression: "the reference runs it",
        ops.PickBoxes: "the reference runs it",
        ops.ScatterNd: "with constant places it is spelled as copies, and otherwise the reference runs it",
        ops.Fill: "it is folded",
        ops.ShapeOf: "it is folded",
    },
}


@cache
def generated():
    """The names of the generators that give each class."""
    names = {}
    for name in GENERATORS:
        for seed in range(4):
            names.setdefault(type(make(name, seed)[0].ops[-1]), {})[name] = seed
    return names


@each_operator
def test_an_operator_has_semantics_checks_and_a_generator(kind):
    assert semantics_of(kind), "no function in `reference` computes it"
    assert kind.infer is not Op.infer, "it has no shape rule"
    assert kind._check_operands is not Op._check_operands, "it does not check its operands"
    assert kind in generated(), "`support/single_ops.py` has no generator of it"


@each_operator
@pytest.mark.parametrize(("user", "takes"), [("tflite", encoder_of), ("onnx", ENCODERS.get), ("kernels", lowerings_of)])
def test_an_operator_is_taken_or_refused_for_a_reason(kind, user, takes):
    assert bool(takes(kind)) != (kind in REFUSALS[user])


@each_operator
def test_an_operators_traits_are_true(kind):
    for name, seed in generated()[kind].items():
        graph, inputs = make(name, seed)
        op, results = graph.ops[-1], evaluate(graph, inputs)
        assert op.data_inputs == op.inputs[: len(op.data_inputs)]
        assert op.shares_quantization >= (op.picks_cells or op.joins_inputs) and op.picks_cells >= op.moves_data
        is_alike = len({value.quant for value in (*op.data_inputs, *op.outputs)}) == 1
        if op.selects_cells and is_alike and not getattr(op, "count_pads", False):
            fills = [getattr(op, "fill", op.output.real_zero)]
            given = np.concatenate([fills, *(array.ravel() for array in inputs)]).astype(op.output.dtype)
            assert all(np.isin(result, given).all() for result in results), f"{name} computes new values"
        if op.inputs and op.input.type.rank:
            order = inverse(np.random.default_rng(seed).permutation(op.input.type.rank).tolist())
            if permuted := op.permuted(order):
                transpose_around(Editor(graph), op, order, permuted)
                for got, wanted in zip(evaluate(graph, inputs), results, strict=True):
                    np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5, err_msg=f"{name} permutes wrongly")


@each_operator
def test_an_operators_plan_is_plain_data(kind):
    for name, seed in generated()[kind].items():
        model = model_of(make(name, seed)[0])
        planner, stream = Planner.of(model, None, host.best_isa()), BytesIO()
        FlatPickler(stream).dump(planner)
        shapes = tuple(value.sizes for value in model.graph.inputs)
        first, second = (each.image(shapes, 1, model.copy) for each in (planner, pickle.loads(stream.getvalue())))
        if not all(value.type.is_static for value in model.graph.outputs):
            assert str(first) == str(second), "the reference runs the whole graph"
            continue
        assert (first.routines, first.calls) == (second.routines, second.calls)
        assert first.constants.tobytes() == second.constants.tobytes()


def test_all_that_shapes_a_kernel_is_frozen_and_in_its_key():
    import_all("snugnet.codegen.kernels")
    for kind in descendants(Kernel) | descendants(Formula) | descendants(Isa):
        declared = {name for name, hint in vars(kind).get("__annotations__", {}).items() if "ClassVar" not in str(hint)}
        assert declared <= {field.name for field in dataclasses.fields(kind)}, f"{kind.__name__} is no dataclass"
        assert kind.__dataclass_params__.frozen
