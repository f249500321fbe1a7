"""The emulator gives the oracles' outputs for what Vela wrote, and one clear line for a stream that is damaged."""

import pickle

import numpy as np
import pytest
from support import oracles, single_ops
from support.cli import refusal, succeeds
from support.equivalence import noise_for
from support.shared import model_path, shared
from support.vela import as_vela_compiles, emulated, forked, model_of

import snugnet
from snugnet.errors import ModelError, SnugnetError
from snugnet.formats import to_bytes
from snugnet.ir import Model
from snugnet.targets.ethos_u import vela
from snugnet.targets.ethos_u.emulator.codec import decode_standard
from snugnet.targets.ethos_u.emulator.scaling import Rounding, Scale
from snugnet.targets.ethos_u.hardware import ACCELERATORS

mlw_codec = pytest.importorskip("ethosu.mlw_codec")
U55, U85 = "ethos-u55-128", "ethos-u85-256"
LAYERS = """x = input : i8[1,20,20,5] q(0.05, 3); w = const random(seed=1) : i8[37,3,3,5] q(0.002, 0)
    v = const random(seed=2) : i8[1,5,5,37] q(0.002, 0); u = const random(seed=3) : i8[37,1,1,37] q(0.002, 0)
    t = const random(seed=4, low=-2, high=2) : i8[21,2,9,37] q(0.03, 0)
    a = conv x w strides=(2,1) padding=same_upper : q(0.05, -5)
    b = conv a v groups=37 weight_layout=IKO padding=same_upper activation=relu6 : q(0.03, -128)
    c = conv b u : q(0.04, 7); d = add a c : q(0.07, 0); e = average_pool d window=(3,3) padding=same_upper
    f = conv e t dilations=(2,1) : q(0.1, 0); s = softmax f axis=3 : q(0.00390625, -128)
    y = hard_swish f : q(0.1, -9)"""


@pytest.fixture(autouse=True)
def quick_vela(monkeypatch):
    monkeypatch.setattr(vela, "execute", forked)


def assert_emulated_as_by_the_oracle(model, compiled):
    inputs = noise_for(model.graph)
    assert any(op.kind == "CUSTOM:ethos-u" for op in compiled.graph)
    oracles.assert_agree(emulated(compiled, inputs), oracles.tflite(to_bytes(model))(inputs))


def layers():
    model = model_of(LAYERS)
    model.graph.outputs.append(next(op.output for op in model.graph if op.kind == "softmax"))
    return model


@pytest.mark.parametrize("target", ACCELERATORS)
def test_every_configuration(target):
    model = layers()
    assert_emulated_as_by_the_oracle(model, as_vela_compiles(to_bytes(model), target, for_size=target.endswith("256")))


def test_the_streams_of_velas_older_core(monkeypatch):
    monkeypatch.setattr(vela, "execute", lambda flags, folder: forked([*flags, "--debug-force-legacy-core"], folder))
    model = layers()
    assert_emulated_as_by_the_oracle(model, as_vela_compiles(to_bytes(model), "ethos-u65-512"))


@pytest.mark.parametrize("target", [U55, U85])
@pytest.mark.parametrize(
    "lines",
    [
        "x = input : i16[1,4096] q(0.0004, 0); y = sigmoid x : q(0.000030517578125, 0)",
        "x = input : i16[1,4096] q(0.00048828125, 0); y = tanh x : q(0.000030517578125, 0)",
        "x = input : i16[3,50] q(0.0002, 0); y = softmax x axis=1 : q(0.000030517578125, 0)",
        "x = input : i8[1,5,6,7] q(0.1, 3); y = resize x mode=linear sizes=(10,12) coordinates=half_pixel",
        "x = input : i8[1,5,6,7] q(0.1, 3); y = transpose x order=(0,3,1,2)",
        "x = input : i8[1,5,6,7] q(0.1, 3); y = arg_max x axis=3 : i32",
        "x = input : i8[2,5,6] q(0.1, 3); z = input : i8[2,6,4] q(0.1, -1); y = mat_mul x z : q(1.37, 0)",
    ],
)
def test_functions_and_movements(lines, target):
    model = model_of(lines)
    assert_emulated_as_by_the_oracle(model, as_vela_compiles(to_bytes(model), target))


@pytest.mark.parametrize(
    "name", ["conv_int16", "depthwise_int16", "add_int16", "sub_int8", "mul_int8", "max_pool_int8"]
)
def test_drawn_operators(name):
    for seed, target in enumerate(("ethos-u55-256", "ethos-u85-1024")):
        model = snugnet.load(to_bytes(Model(single_ops.make(name, seed)[0], "tflite")))
        compiled, inputs = as_vela_compiles(to_bytes(model), target), noise_for(model.graph)
        oracles.assert_agree(emulated(compiled, inputs), oracles.tflite(to_bytes(model))(inputs))


@pytest.mark.parametrize("name", ["u55_128", "u55_256", "u85_256"])
def test_published_answers(name):
    stem = f"models/compiled/kws_cnn_small_{name[:3]}"
    session = snugnet.Session(shared(f"models/compiled/kws_cnn_small_{name}_vela.tflite"))
    [output] = session.run([np.fromfile(shared(f"{stem}_input.bin"), np.int8).reshape(1, -1)])

    np.testing.assert_array_equal(output.ravel(), np.fromfile(shared(f"{stem}_expected.bin"), np.int8))


def test_a_file_of_vela_3_is_run_verified_and_reported(tmp_path):
    path, source = model_path("tflm_person_detect_vela.tflite"), model_path("tflm_person_detect_int8.tflite")
    session, inputs = snugnet.Session(path), noise_for(snugnet.load(source).graph)

    oracles.assert_agree(pickle.loads(pickle.dumps(session)).run(inputs), oracles.micro(source.read_bytes())(inputs))
    assert "Verified" in succeeds("verify", source, path, "--runs", "1")
    text = succeeds("report", path, "--target", U55)
    assert "compiled for an ethos-u55-256, so the driver" in text
    assert "with 72 KiB of scratch" in text


@pytest.mark.parametrize(("name", "target"), [("esphome_vad_v2_int8", U85), ("tflm_mnist_lstm_int8", U55)])
def test_variables_that_the_npu_keeps_last_between_runs(name, target):
    content = shared(f"models/field/{name}.tflite").read_bytes()
    session, oracle = snugnet.Session(as_vela_compiles(content, target)), oracles.micro(content)
    [info], rng = session.inputs, np.random.default_rng(0)
    steps = [[rng.integers(-128, 128, info.shape, np.int8)] for _ in range(12)]
    outputs = [session.run(step)[0].copy() for step in steps]

    oracles.assert_agree(outputs, [oracle(step)[0].copy() for step in steps])
    session.reset()
    np.testing.assert_array_equal(session.run(steps[0])[0], outputs[0])


@pytest.mark.parametrize("seed", range(24))
def test_the_weight_decoder_undoes_velas_encoder(seed):
    rng = np.random.default_rng(seed)
    count, spread = int(rng.choice([1, 13, 700, 40_000])), rng.choice([0.4, 3, 30, 300])
    weights = np.clip(rng.normal(0, spread, count).round(), -255, 255) * (
        rng.random(count) < rng.choice([0.05, 0.6, 1])
    )
    stream = np.frombuffer(mlw_codec.encode(weights.astype(int).tolist()), np.uint8)

    np.testing.assert_array_equal(decode_standard(stream, count), weights)
    with pytest.raises(ModelError, match="weight stream is damaged"):
        decode_standard(stream, count + 1)


def test_products_beyond_64_bits_stay_exact():
    values = np.array([(1 << 39) - 1, -(1 << 39), 12345])
    exact = [(int(x) * 0xFFFF_FFFF + (1 << 49)) >> 50 for x in values]

    assert Scale(0xFFFF_FFFF, 50, Rounding.TIES_UP)(values).tolist() == exact


def with_words(compiled, change):
    """A copy whose first command stream `change` has edited."""
    model = compiled.copy()
    payload = model.graph.ops[0].input
    payload.data = payload.data.copy()
    change(payload.data.view("<u4"))
    return model


def replacing(code, word, offset=0):
    def change(words):
        words[8 + np.flatnonzero(words[8:] & 0xFFFF == code)[0] + offset] = word

    return change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (replacing(0x0002, 0x0009), "unknown command 0x0009"),
        (replacing(0x4010, 0x7000_0000, 1), "writes bytes 1,879,048,192 to .* of the scratch"),
        (replacing(0x011F, 0x0000_011F), "writes to the constants"),
        (replacing(0x010F, 0x0005_010F), "reads region 5"),
        (replacing(0x4021, 16, 1), "weight stream is damaged"),
        (replacing(0x0112, 0xFFFF_0112), "outside the|limit is"),
        (lambda words: words.put(-1, 0x0011), "ends without a stop"),
        (lambda words: words.put(7, 0xFFFF_0002), "cut short"),
        (lambda words: words.put(2, 0x7000_0007), "unknown NPU"),
        (lambda words: words.put(0, 0), "not an Ethos-U command stream"),
    ],
)
def test_damage_gets_one_line(change, message, tmp_path):
    model = with_words(as_vela_compiles(to_bytes(layers()), U55), change)
    with pytest.raises(SnugnetError, match=f"ethos-u.*({message})"):
        emulated(model, noise_for(model.graph))
    snugnet.save(model, tmp_path / "damaged.tflite")
    np.save(tmp_path / "x.npy", noise_for(model.graph)[0])
    assert "ethos-u" in refusal("run", tmp_path / "damaged.tflite", tmp_path / "x.npy")


@pytest.mark.parametrize("target", [U55, U85])
def test_random_damage_raises_nothing_but_our_own_errors(target):
    compiled, rng, refused = as_vela_compiles(to_bytes(layers()), target), np.random.default_rng(0), 0

    def flip(words):
        places = rng.integers(len(words), size=2)
        words[places] ^= np.uint32(1) << rng.integers(32, size=2).astype(np.uint32)

    for _ in range(60):
        try:
            emulated(with_words(compiled, flip), noise_for(compiled.graph))
        except SnugnetError:
            refused += 1
    assert 10 < refused < 60


def test_an_output_that_is_not_written_shows():
    model = model_of("x = input : i8[1,8,8,4] q(0.1, 0); y = max_pool x window=(2,2) strides=(2,2)")
    idle = with_words(as_vela_compiles(to_bytes(model), U55), replacing(0x0005, 0x0011))

    assert len(np.unique(emulated(idle, [np.zeros((1, 8, 8, 4), np.int8)])[0])) > 16
