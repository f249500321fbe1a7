"""Branches and loops of TFLite and ONNX."""

import signal
from unittest import mock

import numpy as np
import pytest
from support import oracles
from support.onnx_files import backend_cases, normal, onnx_bytes
from support.shared import model_path
from support.streams import assert_follows, frames, keras_loop
from support.tflite_builder import File

import snugnet
from snugnet.errors import ModelError, UnsupportedError
from snugnet.formats import to_bytes


def loop(rounds=None, step=1, with_variable=False):
    """Multiplies x by itself and adds it, `rounds` times or as often as a further input says."""
    file = File()
    main, test, body = (file.graph() for _ in range(3))
    x = main.input([1, 4])
    limit = main.input([1], "int32") if rounds is None else main.constant([rounds], "int32")
    if with_variable:
        main.assign(main.handle("unread"), x)
    carried = [main.constant([0], "int32"), limit, x]
    results = [main.like(each) for each in carried]
    main.op("WHILE", carried, results, condSubgraphIndex=1, bodySubgraphIndex=2)
    main.returns(main.binary("ADD", results[2], x))
    count, most, _ = test.input([1], "int32"), test.input([1], "int32"), test.input([1, 4])
    test.returns(test.op("LESS", [count, most], [test.tensor([1], "bool")]))
    count, most, y = body.input([1], "int32"), body.input([1], "int32"), body.input([1, 4])
    y = body.op("TANH", [body.binary("ADD", body.binary("MUL", y, y), y)], [body.like(y)])
    if with_variable:
        y = body.binary("SUB", y, body.read(handle := body.handle("last"), [1, 4]))
        body.assign(handle, y)
    body.returns(
        body.binary("ADD", count, body.constant([step], "int32")),
        body.binary("ADD", most, body.constant([0], "int32")),
        y,
    )
    return bytes(file)


def branch():
    file = File()
    main, *branches = (file.graph() for _ in range(3))
    x = main.input([1, 4])
    is_low = main.op("LESS", [main.cut(x, 1, 0, 1), main.constant([[0]])], [main.tensor([1, 1], "bool")])
    y = main.op("IF", [is_low, x], [main.like(x)], thenSubgraphIndex=1, elseSubgraphIndex=2)
    main.returns(main.binary("MUL", y, x))
    for graph, name in zip(branches, ("ADD", "MUL"), strict=True):
        graph.returns(graph.binary(name, graph.input([1, 4]), graph.constant([3])))
    return bytes(file)


@pytest.mark.parametrize("rows", ["hidden", "other"])
def test_the_loop_of_a_keras_layer_is_a_recurrence_or_else_is_unrolled(rows):
    data = keras_loop(rows=rows)
    session = assert_follows(data, oracles.litert, steps=2)
    labels = [layer.label.split()[0] for layer in session.profile([normal(12, 1, 3)], seconds=0)]
    assert labels.count("recurrence") == (rows == "hidden")
    assert labels.count("concat") <= 1


@pytest.mark.parametrize(
    ("build", "options"),
    [(keras_loop, {}), (keras_loop, {"rows": "other"}), (loop, {"rounds": 2, "with_variable": True})],
)
def test_optimize_unrolls_for_micro(build, options):
    data = build(**options)
    result = snugnet.optimize(snugnet.load(data), unroll=True)
    assert "WHILE" not in [op.kind for graph in result.model.graphs() for op in graph]
    assert not result.report.warnings
    before, after = (oracles.micro if build is loop else oracles.litert)(data), oracles.micro(to_bytes(result.model))
    for inputs in frames(snugnet.Session(data), 3):
        oracles.assert_agree(after(inputs), before(inputs))


def test_a_loop_of_open_count_stays_for_an_npu_and_is_refused_by_unroll():
    assert "The loops stay" in str(snugnet.optimize(snugnet.load(loop()), target="ethos-u55-128").report)
    with pytest.raises(UnsupportedError, match="cannot unroll while"):
        snugnet.optimize(snugnet.load(loop()), unroll=True)


def test_each_sample_rate_of_silero_runs_on_kernels():
    data = model_path("silero_vad.onnx").read_bytes()
    session, oracle = snugnet.Session(data), oracles.onnxruntime(data)
    for rate in (8000, 16000):
        inputs = [normal(1, 576 * rate // 16000), normal(2, 1, 128), np.array(rate)]
        oracles.assert_agree(session.run(inputs), oracle(inputs))
        with mock.patch("snugnet.reference.evaluate", side_effect=AssertionError):
            session.run(inputs)


@pytest.mark.parametrize("rounds", [0, 3])
def test_a_loop_of_fixed_count_runs_on_kernels_exports_and_converts(rounds):
    data = loop(rounds)
    session = assert_follows(data, oracles.micro, steps=2)
    snugnet.export(snugnet.load(data), cpu="cortex-m4")
    run = oracles.onnxruntime(to_bytes(snugnet.convert(snugnet.load(data), format="onnx").model))
    oracles.assert_agree(run([normal(1, 4)]), session.run([normal(1, 4)]))


def test_a_variable_within_a_loop_lasts_between_runs():
    assert_follows(loop(3, with_variable=True), oracles.micro)


def test_a_loop_whose_count_is_an_input():
    session, oracle = snugnet.Session(loop()), oracles.micro(loop())
    for count in (2, 0, 5):
        inputs = [normal(1, 4), np.array([count], np.int32)]
        oracles.assert_agree(session.run(inputs), oracle(inputs))
    with pytest.raises(UnsupportedError, match=r"while .* count of its rounds is known only as the model runs"):
        snugnet.convert(snugnet.load(loop()), format="onnx")


def test_a_branch_follows_micro():
    assert assert_follows(branch(), oracles.micro, native=False).fallbacks == ["if 'g0t6'"]


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer")
def test_a_run_that_never_ends_can_be_interrupted():
    session = snugnet.Session(loop(step=0))
    handler = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            session.run([normal(1, 4), np.array([1], np.int32)])
    finally:
        signal.signal(signal.SIGVTALRM, handler)
    np.testing.assert_array_equal(session.run([normal(1, 4), np.array([0], np.int32)])[0], 2 * normal(1, 4))


def test_a_loop_that_never_ends_opens_at_once():
    assert snugnet.Session(loop(1, step=0)).fallbacks == ["while 'g0t3'"]


def test_a_subgraph_that_calls_itself_is_refused():
    file = File()
    for graph in (file.graph(), file.graph()):
        flag = graph.input([1], "bool")
        graph.returns(graph.op("IF", [flag, flag], [graph.like(flag)], thenSubgraphIndex=1, elseSubgraphIndex=1))
    with pytest.raises(ModelError, match="call themselves"):
        snugnet.Session(bytes(file))


@pytest.mark.parametrize(("kind", "module"), [("If", "if_"), ("Loop", "loop")])
def test_onnxs_own_cases(kind, module):
    cases = [case for case in backend_cases(kind, module) if case.name in ("test_if", "test_loop11")]
    assert cases
    for case in cases:
        oracles.assert_agree(snugnet.Session(case.model.SerializeToString()).run(case.inputs), case.outputs)


LOOP = """
g (float[3] x, float[3] gain{inputs}) => (float[3] y, float[?, 3] all) {{
    y, all = Loop (count, "", x) <body = b (int64 n, bool on, float[3] old) => (bool go, float[3] new, float[3] kept) {{
        {condition}
        scaled = Mul(old, gain)
        number = Cast <to = 1> (n)
        new = Add(scaled, number)
        kept = Neg(new)
    }}>
}}
"""


def test_an_onnx_loop_stops_at_its_count_or_its_condition_and_collects():
    data = onnx_bytes(LOOP.format(inputs=", int64 count", condition="go = Less(n, four)"), four=np.int64(4))
    session, oracle = snugnet.Session(data), oracles.onnxruntime(data)
    for count in (2, 9, 1):
        inputs = [normal(3), normal(3, seed=1), np.array(count)]
        oracles.assert_agree(session.run(inputs), oracle(inputs))


def test_an_onnx_loop_of_fixed_count_converts():
    data = onnx_bytes(LOOP.format(inputs="", condition="go = Identity(on)"), count=np.int64(3))
    assert_follows(data, oracles.onnxruntime, steps=1)
    inputs, model = [normal(3), normal(3, seed=1)], snugnet.convert(snugnet.load(data)).model
    oracles.assert_agree(oracles.micro(to_bytes(model))(inputs), oracles.onnxruntime(data)(inputs))
