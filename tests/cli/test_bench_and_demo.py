import json
import os
import subprocess
import sys

import numpy as np
import pytest
from support.cli import refusal, succeeds

import snugnet
from snugnet.ir.ops import Pad
from snugnet.verification.peers import PEERS, open_peer


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return snugnet.demo(save=tmp_path_factory.mktemp("demo") / "new")


def test_the_demo_loses_its_pads_and_gives_micros_scores(demo):
    pytest.importorskip("tflite_micro")
    original, optimized, image = demo.saved
    pads = [sum(isinstance(op, Pad) for op in snugnet.load(path).graph) for path in (original, optimized)]
    [expected] = open_peer("micro", snugnet.load(original))([np.load(image)])

    assert pads == [6, 0]
    assert len(np.unique(expected)) > 5
    np.testing.assert_array_equal(demo.inference.outputs["scores"], expected)


def test_the_commands_that_the_demo_shows_work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shown = succeeds("demo", "--save", ".")
    optimize, run, bench = (line.split()[1:] for line in shown.splitlines() if line.startswith("snugnet "))

    assert "pad" in succeeds(*optimize).lower()
    assert succeeds(*run) in shown
    assert "fallbacks  none" in succeeds(*bench, "--seconds", "0.01")


def test_bench_reports_layers_and_peers(demo):
    options = ["bench", demo.saved[0], "--profile", "--compare", "--threads", "2", "--seconds", "0.01"]

    result = json.loads(succeeds(*options, "--json"))

    assert result["macs"] == sum(op.macs() for op in demo.model.graph) == sum(each["macs"] for each in result["layers"])
    assert set(result["peers"]) == {name for name in ("litert", "openvino") if PEERS[name].installed}
    assert result["speed_up"] == min(result["peers"].values()) / result["seconds"]
    shown = succeeds(*options)
    assert all(text in shown for text in (result["cpu"], result["isa"], "GMAC/s", "LiteRT", "2 threads"))


def test_bench_loads_no_peer_unless_asked(demo):
    script = f"""
import sys, snugnet
snugnet.bench(snugnet.load(sys.argv[1]), seconds=0.01)
assert not set(sys.modules) & { {peer.module for peer in PEERS.values()} }
"""
    assert subprocess.run([sys.executable, "-c", script, demo.saved[0]]).returncode == 0


def test_bench_refuses_nonsense(demo):
    assert "seconds must be a positive number" in refusal("bench", demo.saved[0], "--seconds", "nan")


def test_the_cache_is_shown_and_cleared(demo, tmp_path):
    def command(*arguments):
        line = [sys.executable, "-m", "snugnet", *arguments]
        return subprocess.check_output(line, env={**os.environ, "SNUGNET_CACHE": str(tmp_path / "kernels")}, text=True)

    command("run", demo.saved[0], "--input", demo.saved[2])

    assert str(tmp_path) in command("cache", "--clear")
    assert " 0 files" in command("cache")
