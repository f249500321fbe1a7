"""The worked example, from PyTorch to the NPUs."""

import csv
import runpy
import sys
from pathlib import Path

import pytest
from support import oracles, pytorch  # noqa: F401
from support.shared import model_path, shared

import snugnet
from snugnet.data import Preprocessing, read_samples
from snugnet.formats import to_bytes
from snugnet.targets.ethos_u.vela import compile_in_vela

SCRIPT = str(Path(__file__).parents[1] / "examples" / "cifarnet.py")
EXAMPLE = runpy.run_path(SCRIPT)


@pytest.fixture(scope="module")
def rows():
    with shared("samples/samples.tsv").open() as stream:
        listed = [row for row in csv.DictReader(stream, delimiter="\t") if row["model"] == "cifarnet_weights.npz"]
    return {shared(f"samples/{row['sample']}"): int(row["expected_index"]) for row in listed}


@pytest.fixture(scope="module")
def models(rows):
    networks = (EXAMPLE["build"](each, model_path("cifarnet_weights.npz")) for each in EXAMPLE["VARIANTS"].values())
    return [EXAMPLE["to_int8"](each, list(rows), target="neutron-c", ranges="minmax").model for each in networks]


def test_all_three_give_the_same_operators_with_no_pad_and_no_transpose(models):
    for model in models:
        kinds = " ".join(op.kind for op in model.graph)
        assert kinds == f"quantize{' conv max_pool' * 3} reshape fully_connected softmax dequantize"
        assert model.graph.ops[1].filter_shape == (32, 5, 5, 3)


def test_tflite_micro_gives_the_listed_classes(models, rows):
    for model in models:
        run = oracles.micro(to_bytes(model))
        samples = read_samples(list(rows), model.graph.inputs, Preprocessing(127.5, 127.5))
        assert [run(sample.arrays)[0].argmax() for sample in samples] == list(rows.values())


def test_the_npus_take_it_whole(models):
    pytest.importorskip("ethosu.vela")
    bare = snugnet.optimize(models[-1], target="neutron-c", quantized_io=True).model
    counts = [snugnet.report(model, target="neutron-c").to_json()["delegation"] for model in (models[-1], bare)]

    assert [(each["subgraphs"], each["not_delegated"]) for each in counts] == [(1, 2), (1, 0)]
    assert compile_in_vela(to_bytes(bare), "ethos-u55-128").cpu_operators == ()


def test_the_script_runs(rows, tmp_path, monkeypatch, capsys):
    image, expected = next(iter(rows.items()))
    arguments = [model_path("cifarnet_weights.npz"), image, "-o", tmp_path / "net.tflite", "--quantized-io"]
    monkeypatch.setattr(sys, "argv", [SCRIPT, *map(str, arguments)])
    EXAMPLE["main"]()

    assert f"{image.name}: {EXAMPLE['CLASSES'][expected]}" in capsys.readouterr().out
    assert snugnet.load(tmp_path / "net.tflite").graph.inputs[0].dtype == "int8"
