"""What holds for every test."""

import os
import shutil
import tempfile
import weakref
from functools import partial

import pytest

from snugnet.errors import ModelError
from snugnet.ir import validate
from snugnet.passes.pipeline import Pipeline


def pytest_configure(config):
    """Each run of the tests has a cache of its own, unless SNUGNET_CACHE names one."""
    # The workers of pytest-xdist start later, and inherit the variable.
    if not os.environ.get("SNUGNET_CACHE"):
        os.environ["SNUGNET_CACHE"] = folder = tempfile.mkdtemp(prefix="snugnet-kernels-")
        config.add_cleanup(partial(shutil.rmtree, folder, ignore_errors=True))


@pytest.fixture(autouse=True)
def validated_stages(monkeypatch):
    """Every stage of every pipeline must leave a valid graph."""
    run_stage = Pipeline.run_stage

    def checked(pipeline, stage, graph, trace):
        was_valid = is_valid(graph) if stage is pipeline.stages[0] else graph not in invalid
        run_stage(pipeline, stage, graph, trace)
        if not was_valid:
            invalid.add(graph)
        assert not was_valid or is_valid(graph), f"the stage {stage.name!r} of {pipeline.name!r} broke the graph"

    invalid = weakref.WeakSet()
    monkeypatch.setattr(Pipeline, "run_stage", checked)


def is_valid(graph):
    """On a copy, since validation fills shapes in."""
    try:
        validate(graph.copy())
    except ModelError:
        return False
    return True
