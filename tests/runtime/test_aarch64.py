"""Sessions in a Python for AArch64 under QEMU, which detects the core, compiles, and starts threads there.

SNUGNET_AARCH64 names the folder that .ci/aarch64-python made.
"""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from support import bare, oracles
from support.native import assert_same
from support.shared import model_path, unavailable
from support.single_ops import random_inputs

import snugnet

pytestmark = pytest.mark.ports


@pytest.mark.parametrize(
    ("core", "isa", "models"),
    [
        # The second session of one model comes from the cache.
        ("cortex-a76", "neondot", "mlperf_resnet8_int8:2 mlperf_resnet8_int8:2 mlperf_kws_int8:1 mlperf_resnet8_f32:1"),
        ("cortex-a53", "neon", "mlperf_kws_int8:2"),
    ],
    ids=["cortex-a76", "cortex-a53"],
)
def test_a_session_gives_the_outputs_of_tflite_micro(core, isa, models, tmp_path, monkeypatch):
    if not (root := os.environ.get("SNUGNET_AARCH64")):
        unavailable("needs SNUGNET_AARCH64")
    jobs = []
    for name, threads in (word.split(":") for word in models.split()):
        path = model_path(f"{name}.tflite")
        jobs.append((str(path), int(threads), random_inputs(snugnet.load(path).graph, np.random.default_rng(0))))
    (tmp_path / "jobs").write_bytes(pickle.dumps(jobs))
    monkeypatch.setenv("PYTHONPATH", f"{Path(snugnet.__file__).parents[1]}:{root}/packages")
    monkeypatch.setenv("SNUGNET_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("SNUGNET_ISA", raising=False)
    script = Path(bare.__file__).with_name("harness") / "sessions.py"

    bare.call(
        "qemu-aarch64", "-L", root, "-cpu", core, f"{root}/usr/bin/python3", script, "jobs", "found", folder=tmp_path
    )

    for (path, _, inputs), found in zip(jobs, pickle.loads((tmp_path / "found").read_bytes()), strict=True):
        expected = oracles.micro(Path(path).read_bytes())(inputs)
        assert found[:2] == (isa, [])
        if "f32" in path:
            np.testing.assert_allclose(found[2], expected, atol=1e-5)
        else:
            assert_same(found[2], expected)
