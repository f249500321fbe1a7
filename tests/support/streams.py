"""Running a model over successive inputs, beside an oracle."""

import numpy as np

import snugnet
from snugnet.formats import running_form
from snugnet.reference import evaluate
from snugnet.runtime.state import Memory
from support.native import noise
from support.oracles import assert_agree


def frames(session, count):
    return [noise(session, seed=seed) for seed in range(count)]


def assert_follows(data, oracle, steps=6, native=True, session=None):
    """The session, after a reset too, and the reference."""
    session, run = session or snugnet.Session(data), oracle(data)
    assert not (native and session.fallbacks)
    stream = frames(session, steps)
    expected = [[np.array(array) for array in run(inputs)] for inputs in stream]
    graph, memory = running_form(snugnet.load(data)).graph, Memory()
    assert_agree(evaluate(graph, stream[0]), expected[0])
    for inputs, outputs in zip(stream, expected, strict=True):
        assert_agree(memory.evaluate(graph, inputs), outputs)
        assert_agree(session.run(inputs), outputs)
    session.reset()
    for inputs, outputs in zip(stream[:2], expected, strict=False):
        assert_agree(session.run(inputs), outputs)
    return session
