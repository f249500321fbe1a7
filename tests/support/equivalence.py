"""Comparing a graph with its rewritten form."""

import numpy as np

from snugnet.ir import validate
from snugnet.reference import evaluate_all


def noise_for(graph, seed=0, open_size=3):
    rng = np.random.default_rng(seed)
    arrays = []
    for value in graph.inputs:
        shape = [size if isinstance(size, int) else open_size for size in value.shape]
        low, high = (-1, 1) if value.dtype.kind == "f" else (np.iinfo(value.dtype).min, np.iinfo(value.dtype).max)
        arrays.append(rng.uniform(low, high, shape).astype(value.dtype))
    return arrays


def kinds(graph):
    return [op.kind for op in graph]


def assert_same_tensors(before, after, steps=0):
    """The interface is kept, and so are the values of every tensor that keeps its name."""
    validate(after)
    assert [value.name for value in after.outputs] == [value.name for value in before.outputs]
    inputs = noise_for(before)
    old, new = ({v.name: array for v, array in evaluate_all(g, inputs).items()} for g in (before, after))
    for name in old.keys() & new.keys():
        assert (new[name].shape, new[name].dtype) == (old[name].shape, old[name].dtype), name
        if old[name].dtype.kind == "f":
            np.testing.assert_allclose(new[name], old[name], rtol=1e-4, atol=1e-4, err_msg=name)
        else:
            assert np.abs(new[name].astype(np.int64) - old[name]).max(initial=0) <= steps, name
