"""Recurrent layers of TFLite, ONNX and PyTorch, beside their own runtimes."""

import numpy as np
import pytest
from support import bare, oracles
from support.native import ARM_TILES, name_of, open_session, seeds
from support.onnx_files import backend_cases, normal
from support.shared import model_path
from support.streams import assert_follows, onnx_layer
from support.tflite_builder import File

import snugnet
from snugnet.codegen import host
from snugnet.errors import ModelError, UnsupportedError
from snugnet.formats import running_form, to_bytes
from snugnet.reference import evaluate

TANH = 4


def integer_lstm(seed, dtype):
    rng, file = np.random.default_rng(seed), File()
    batch, steps, depth, units = (int(rng.integers(*ends)) for ends in ((1, 3), (1, 5), (1, 20), (1, 20)))
    main, time_major, wide = file.graph(), bool(seed % 2), dtype == "int16"
    outer, step = [steps, batch] if time_major else [batch, steps], 1 / 256 if wide else 1
    given, hidden = (
        (scale * step, 0 if wide else int(rng.integers(-20, 20))) for scale in (0.03, rng.uniform(0.004, 0.008))
    )
    x = main.input([*outer, depth], dtype, given)
    weights = [
        main.constant(rng.integers(-127, 128, (units, n)), "int8", (rng.uniform(0.002, 0.02), 0))
        for n in [depth] * 4 + [units] * 4
    ]
    biases = [
        main.constant(rng.integers(-3000, 3000, units) / step, "int64" if wide else "int32", (1e-4, 0))
        for _ in range(4)
    ]
    cell = 2.0 ** -int(rng.integers(9, 16)) * rng.choice([1, 1, 1.1])
    states = [main.tensor([batch, units], *kind, variable=True) for kind in ((dtype, hidden), ("int16", (cell, 0)))]
    operands = [x, *weights, -1, -1, -1, *biases, -1, -1, *states, -1, -1, -1, -1]
    options = {"fusedActivationFunction": TANH, "cellClip": rng.choice([0, 0.7, 10]), "timeMajor": time_major}
    y = main.tensor([*outer, units], dtype, hidden)
    main.returns(main.op("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, [y], "UnidirectionalSequenceLSTMOptions", **options))
    return bytes(file)


def svdf(seed, memory):
    rng, file = np.random.default_rng(seed), File()
    batch, rank, units, taps, depth = (int(rng.integers(1, most)) for most in (3, 4, 7, 40, 20))
    main, filters = file.graph(), rank * units
    if memory == "float32":
        x, y = main.input([batch, depth]), main.tensor([batch, units])
        constants = [main.constant(rng.normal(size=shape)) for shape in ((filters, depth), (filters, taps), units)]
        kept = None
    else:
        x, y = main.input([batch, depth], "int8", (0.05, 7)), main.tensor([batch, units], "int8", (0.3, -9))
        kept = (0.001, 0) if memory == "int16" else (0.2, int(rng.integers(-5, 5)))
        constants = [
            main.constant(rng.integers(-127, 128, (filters, depth)), "int8", (0.003, 0)),
            main.constant(rng.integers(-127, 128, (filters, taps)), memory, (0.004, 0)),
            main.constant(rng.integers(-500, 500, units), "int32", (kept[0] * 0.004, 0)),
        ]
    state = main.tensor([batch, filters * taps], memory, kept, variable=True)
    main.returns(
        main.op("SVDF", [x, *constants, state], [y], "SVDFOptions", rank=rank, fusedActivationFunction=seed % 2)
    )
    return bytes(file)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("seed", seeds(2))
def test_integer_lstm_gives_the_bits_of_micro(seed, dtype):
    assert_follows(integer_lstm(seed, dtype), oracles.micro, steps=4)


@pytest.mark.parametrize("memory", ["int8", "int16", "float32"])
@pytest.mark.parametrize("seed", seeds(1))
def test_svdf_follows_micro(seed, memory):
    assert_follows(svdf(seed, memory), oracles.micro, steps=42)


@pytest.mark.parametrize("isa", [*host.back_ends()[1:], *ARM_TILES[1:]], ids=name_of)
def test_every_back_end_has_the_cells(isa):
    for data in (integer_lstm(4, "int8"), svdf(2, "int8")):
        assert_follows(data, oracles.micro, session=open_session(running_form(snugnet.load(data)).graph, isa))


@pytest.mark.parametrize("name", ["tflm_mnist_lstm_f32", "tflm_kws_svdf_scrambled_int8"])
def test_real_models_follow_micro(name):
    assert_follows(model_path(f"field/{name}.tflite").read_bytes(), oracles.micro, steps=3)


def test_an_export_for_least_memory_never_holds_the_gates_of_the_whole_sequence(tmp_path):
    bare.require("cc")
    model = snugnet.load(model_path("field/tflm_mnist_lstm_int8.tflite"))
    exported = snugnet.export(model, cpu="host", prefer="memory", self_test=True)
    assert exported.arena_bytes < 28 * 4 * 20 * 2
    exported.save(tmp_path)
    (tmp_path / "main.c").write_text("""
        #include "model.h"
        _Alignas(64) char arena[MODEL_ARENA_BYTES], state[MODEL_STATE_BYTES], y[MODEL_OUTPUT0_BYTES];
        int main(void) { return model_self_test(arena, state, (void *[]){y}) != 0; }
    """)
    bare.call("cc", "main.c", "model.o", "-o", "program", folder=tmp_path)
    bare.call(tmp_path / "program")


def float_direction(main, rng, coupled, peepholes, projection):
    """The 17 constants of one direction, with 3 inputs and 5 units, and its two states."""
    width = 4 if projection else 5

    def constants(shape, *present):
        return [main.constant(rng.normal(size=shape)) if each else -1 for each in present]

    gates = not coupled, True, True, True
    operands = constants((5, 3), *gates) + constants((5, width), *gates)
    operands += constants(5, peepholes and not coupled, peepholes, peepholes) + constants(5, *gates)
    operands += constants((4, 5), projection) + constants(4, projection)
    return operands, [main.tensor([2, size], variable=True) for size in (width, 5)], width


@pytest.mark.parametrize("variant", ["coupled", "peepholes", "projection", "norms", "cell", "two ways", "rnn"])
def test_float_variants_follow_litert(variant):
    rng, file = np.random.default_rng(0), File()
    main, options = file.graph(), {"fusedActivationFunction": TANH, "cellClip": 0.9, "projClip": 0.8}
    x = main.input({"cell": [2, 3], "two ways": [4, 2, 3]}.get(variant, [2, 4, 3]))
    own, states, width = float_direction(
        main, rng, *(variant == each for each in ("coupled", "peepholes", "projection"))
    )
    norms = [main.constant(rng.normal(size=5)) if variant == "norms" else -1 for _ in range(4)]
    if variant == "cell":
        y = main.op("LSTM", [x, *own, *states, *norms], [main.tensor([2, 5])], "LSTMOptions", **options)
    elif variant == "rnn":
        operands = [x, own[0], own[4], own[11], states[0]]
        y = main.op("UNIDIRECTIONAL_SEQUENCE_RNN", operands, [main.tensor([2, 4, 5])], "SequenceRNNOptions", **options)
    elif variant == "two ways":
        back, more, _ = float_direction(main, rng, False, False, False)
        operands, table = [x, *own, *back, *states, *more, *[-1] * 9], "BidirectionalSequenceLSTMOptions"
        options |= {"mergeOutputs": True, "timeMajor": True}
        y = main.op("BIDIRECTIONAL_SEQUENCE_LSTM", operands, [main.tensor([4, 2, 10])], table, **options)
    else:
        operands, table = [x, *own, *states, *norms], "UnidirectionalSequenceLSTMOptions"
        y = main.op("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, [main.tensor([2, 4, width])], table, **options)
    main.returns(y)
    assert_follows(bytes(file), oracles.litert, steps=3)


@pytest.mark.parametrize("asymmetric", [False, True])
def test_a_hybrid_lstm_follows_litert(asymmetric):
    rng, file = np.random.default_rng(0), File()
    main = file.graph()
    weights = [
        main.constant(rng.integers(-127, 128, (5, n)), "int8", (rng.uniform(0.004, 0.01), 0)) for n in [3] * 4 + [5] * 4
    ]
    biases, states = (
        [main.constant(rng.normal(size=5)) for _ in range(4)],
        [main.tensor([2, 5], variable=True) for _ in "hc"],
    )
    operands = [main.input([2, 4, 3]), *weights, -1, -1, -1, *biases, -1, -1, *states, -1, -1, -1, -1]
    options = {"fusedActivationFunction": TANH, "asymmetricQuantizeInputs": asymmetric}
    y = main.tensor([2, 4, 5])
    main.returns(main.op("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, [y], "UnidirectionalSequenceLSTMOptions", **options))
    assert_follows(bytes(file), oracles.litert, steps=2)


def test_an_lstm_whose_weights_disagree_is_refused_by_name():
    file = File()
    main = file.graph()
    own, states, _ = float_direction(main, np.random.default_rng(0), False, False, False)
    own[2] = main.constant(np.zeros((5, 7)))
    operands = [main.input([2, 4, 3]), *own, *states]
    main.returns(main.op("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, [main.tensor([2, 4, 5])]))
    with pytest.raises(ModelError, match=r"UNIDIRECTIONAL_SEQUENCE_LSTM .* differ in type or shape"):
        snugnet.Session(bytes(file))


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
def test_onnxs_own_cases(kind):
    for case in backend_cases(kind):
        for got, wanted in zip(
            evaluate(snugnet.load(case.model.SerializeToString()).graph, case.inputs), case.outputs, strict=True
        ):
            np.testing.assert_allclose(got, wanted, rtol=case.rtol, atol=1e-6, err_msg=case.name)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("LSTM", {"direction": "bidirectional", "lengths": [2, 4]}),
        ("LSTM", {"direction": "reverse", "clip": 0.6, "input_forget": 1}),
        (
            "LSTM",
            {
                "activations": ["HardSigmoid", "LeakyRelu", "Softsign"],
                "activation_alpha": [0.3, 0.2],
                "activation_beta": [0.4],
            },
        ),
        ("GRU", {"direction": "bidirectional", "linear_before_reset": 1}),
        ("GRU", {"clip": 0.6, "lengths": [3, 1]}),
        ("RNN", {"direction": "bidirectional", "activations": ["Relu", "Tanh"], "clip": 2.0}),
    ],
)
def test_onnx_layers_follow_onnx_runtime(kind, options):
    assert_follows(onnx_layer(kind, **options), oracles.onnxruntime, steps=1)


def test_a_sequence_of_any_length_runs_but_does_not_convert():
    data = onnx_layer("GRU", steps="steps")
    session, oracle = snugnet.Session(data), oracles.onnxruntime(data)
    for steps in (3, 1, 8):
        oracles.assert_agree(session.run([normal(steps, 2, 3)]), oracle([normal(steps, 2, 3)]))
    assert not session.fallbacks
    model = snugnet.convert(snugnet.load(data), input_shape=(3, 2, 3), keep_io_layout=True).model
    oracles.assert_agree(oracles.micro(to_bytes(model))([normal(3, 2, 3)]), oracle([normal(3, 2, 3)]))


def torch_network(kind, **options):
    torch = pytest.importorskip("torch")
    from support.pytorch import exported_file

    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = getattr(torch.nn, kind)(6, 8, **options)

        def forward(self, x):
            result = self.layer(x[0] if kind.endswith("Cell") else x)
            parts = result if isinstance(result, tuple) else (result,)
            return [each for part in parts for each in (part if isinstance(part, tuple) else (part,))]

    torch.manual_seed(0)
    network = Network().eval()
    return exported_file(network, torch.zeros(1, 2, 6)), lambda x: [
        y.detach().numpy() for y in network(torch.tensor(x))
    ]


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("LSTM", {"num_layers": 2, "bidirectional": True, "batch_first": True}),
        ("LSTM", {"proj_size": 4, "bias": False}),
        ("GRU", {"batch_first": True}),
        ("RNN", {"nonlinearity": "relu"}),
        ("LSTMCell", {}),
        ("GRUCell", {}),
    ],
)
def test_pytorchs_layers_convert_and_start_from_zero_on_every_run(kind, options):
    data, network = torch_network(kind, **options)
    model, x = snugnet.load(data), normal(1, 2, 6)
    micro = oracles.micro(to_bytes(snugnet.convert(model, format="tflite", keep_io_layout=True).model))
    onnx = oracles.onnxruntime(to_bytes(snugnet.convert(model, format="onnx").model))
    for run in (snugnet.Session(model).run, micro, micro, onnx):
        oracles.assert_agree(run([x]), network(x))


def test_an_integer_lstm_has_no_onnx_form():
    with pytest.raises(UnsupportedError, match="lstm_cell"):
        snugnet.convert(snugnet.load(integer_lstm(0, "int8")), format="onnx")
