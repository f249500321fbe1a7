import json
import tracemalloc

import numpy as np
import onnx.parser
import pytest
from PIL import Image
from support.cli import refusal, succeeds
from support.shared import SHARED, model_path, shared

import snugnet
from snugnet.ir import Model
from snugnet.ir.text import parse

TORCHVISION = ["--mean", "0.485,0.456,0.406", "--std", "0.229,0.224,0.225"]
SIGNED_UNIT = ["--mean", "127.5", "--std", "127.5"]
NORMALISATION = {
    "mobilenet_v2_pytorch_int8.tflite": TORCHVISION,
    "keras_mobilenet_v1_025_128_int8.tflite": SIGNED_UNIT,
    "mlperf_resnet8_f32.tflite": ["--mean", "0", "--std", "1"],
}


def known_answers():
    """Each model's samples, with their class, its name and the label file."""
    table = SHARED / "samples" / "samples.tsv"
    answers = {}
    for line in table.read_text().splitlines()[1:] if table.exists() else []:
        sample, model, _, index, name, labels, _ = line.split("\t")
        if model.endswith(".tflite") and not sample.endswith(".wav") and model != "deeplabv3_mnv2_513_uint8.tflite":
            answers.setdefault(model, []).append((sample, int(index), name, labels.split()[0]))
    return answers or {"absent.tflite": []}


@pytest.mark.parametrize(("model", "answers"), known_answers().items(), ids=known_answers())
def test_real_samples_get_their_classes(model, answers, tmp_path):
    path = model_path(model)
    inputs = [shared(f"samples/{sample}") for sample, *_ in answers]
    if model == "tflm_person_detect_int8.tflite":
        for index, image in enumerate(inputs):
            inputs[index] = tmp_path / f"{index}.npy"
            np.save(inputs[index], np.asarray(Image.open(image)).view(np.int8)[..., None])
    options = ["--labels", shared(f"samples/{answers[0][3]}"), "--json", *NORMALISATION.get(model, [])]

    results = json.loads(succeeds("run", path, "--input", *inputs, *options))

    for result, (_, index, name, _) in zip(results, answers, strict=True):
        best = next(each for each in result["classes"] if each["label"] != "background")
        assert (best["index"], best["label"].split(",")[0]) == (index, name)


@pytest.fixture
def adder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = parse("""
        a = input : i8[1,3] q(1.0, 0)
        b = input : i8[1,3] q(1.0, 0)
        file = add a b
        "\\u001b[2Jdifference" = sub a b
        return file, "\\u001b[2Jdifference"
    """)
    snugnet.save(snugnet.Model(graph, "tflite"), "model.tflite")
    np.save("a.npy", np.int8([[10, 20, 30], [0, 0, 0]]))
    np.save("b.npy", np.int8([[1, 2, 3], [4, 5, 6]]))
    return "model.tflite"


def test_arrays_in_and_out(adder):
    shown = succeeds("run", adder, "--input", "a.npy", "b.npy", "-o", "out.npz")

    assert "11 22 33" in shown
    assert "\\x1b[2Jdifference" in shown
    with np.load("out.npz") as saved:
        assert [saved[name].tolist() for name in saved] == [[[11, 22, 33], [4, 5, 6]], [[9, 18, 27], [-4, -5, -6]]]


def test_mistakes_are_named(adder):
    np.save("wide.npy", np.zeros((1, 3), np.int32))

    assert "has 2 inputs, ['a', 'b'], but was given 1" in refusal("run", adder, "-i", "a.npy")
    assert "holds int32, but input 'a' takes int8" in refusal("run", adder, "-i", "wide.npy", "wide.npy")
    assert "cannot read absent.npy" in refusal("run", adder, "-i", "a.npy", "absent.npy")
    assert "must end in .npz" in refusal("run", adder, "-i", "a.npy", "b.npy", "-o", "out.npy")
    assert "is the input file" in refusal("run", adder, "-i", "a.npy", "b.npy", "-o", "b.npy")
    assert "--input" in refusal("run", adder)


def test_an_array_under_a_wrong_name_is_refused(tmp_path):
    snugnet.save(Model(parse("x = input : f32[1,2]\ny = neg x\nreturn y"), "tflite"), tmp_path / "m.tflite")
    np.savez(tmp_path / "x.npz", image=np.zeros((1, 2), np.float32))
    assert "inputs are ['x']" in refusal("run", tmp_path / "m.tflite", "-i", tmp_path / "x.npz")


def test_outputs_are_kept_only_to_be_saved(tmp_path):
    snugnet.save(Model(parse("x = input : f32[1,128,128,3]\ny = neg x\nreturn y"), "tflite"), tmp_path / "m.tflite")
    (tmp_path / "in").mkdir()
    for index in range(100):
        Image.new("RGB", (2, 2)).save(tmp_path / f"in/{index}.png")
    succeeds("run", tmp_path / "m.tflite", "-i", tmp_path / "in/0.png")

    tracemalloc.start()
    try:
        succeeds("run", tmp_path / "m.tflite", "-i", tmp_path / "in")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert peak < 30 * 128 * 128 * 3 * 4


def onnx_network(text):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 17]> g {text}')
    return snugnet.load(model.SerializeToString())


def test_each_sample_of_an_open_batch_gets_its_classes_from_one_run():
    model = onnx_network("(float[n,5] x) => (float[n,5] y) { y = Softmax<axis=0>(x) }")
    stack = np.eye(3, 5, dtype="f4")

    results = snugnet.run(model, input=stack)

    assert [(each.input, each.classes[0].index) for each in results] == [(f"the array[{n}]", n) for n in range(3)]
    joined = np.concatenate([each.outputs["y"] for each in results])
    np.testing.assert_allclose(joined, np.exp(stack) / np.exp(stack).sum(0), rtol=1e-5)


@pytest.mark.parametrize(("dtype", "code"), [("int64", 7), ("uint8", 2), ("float", 1)])
def test_a_flat_class_map_gives_shares(tmp_path, dtype, code):
    model = onnx_network(f"""(float[1,3,2,2] x) => ({dtype}[1,4] y) {{
        a = ArgMax<axis=1>(x)  b = Flatten(a)  y = Cast<to={code}>(b) }}""")
    scores = np.eye(3, dtype="f4")[[2, 2, 0, 2]].T.reshape(1, 3, 2, 2)
    (tmp_path / "labels").write_text("background\ncat\ndog\nvoid")

    for labels, names in ((None, [None, None]), (tmp_path / "labels", ["dog", "background"])):
        [result] = snugnet.run(model, input=scores, labels=labels)
        assert [(c.index, c.label, c.score) for c in result.classes] == [(2, names[0], 0.75), (0, names[1], 0.25)]


def test_a_detector_takes_labels_with_a_background_line():
    model = snugnet.load(model_path("ssd_mobilenet_v1_uint8.tflite"))
    labels = ["???", *shared("samples/coco_labels.txt").read_text().splitlines()]

    assert snugnet.run(model, input=shared("samples/cat.bmp"), labels=labels)[0].classes[0].label == "cat"
