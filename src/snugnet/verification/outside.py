"""Comparing two models in an outside runtime. It runs in a child process, since a file can make it abort."""

from __future__ import annotations

import pickle
import subprocess
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from snugnet.data import Sample
from snugnet.errors import InputError, SnugnetError, UnsupportedError
from snugnet.files.temporary import temporary_folder
from snugnet.ir import Array, Model, Value
from snugnet.verification.peers import PEERS, open_peer
from snugnet.verification.verdict import Verification
from snugnet.verification.whole import Comparison, Pair, SecondFailed, compare, inner_pairs

RUNTIMES = ("litert", "micro", "onnxruntime")


def compare_outside(
    runtime: str, first: Model, second: Model, samples: list[Sample], tolerance: float, *, made_up: bool
) -> Verification:
    if runtime not in RUNTIMES:
        raise InputError(f"there is no runtime {runtime!r}; choose from {', '.join(RUNTIMES)}")
    title = PEERS[runtime].title
    with temporary_folder() as folder:
        exchange = folder / "exchange"
        exchange.write_bytes(pickle.dumps((runtime, first, second, samples, tolerance, made_up)))
        program = f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import serve; serve(sys.argv[1])"
        child = subprocess.run([sys.executable, "-c", program, exchange], capture_output=True, check=False)
        if child.returncode:
            last = child.stderr.decode(errors="replace").strip().splitlines()[-1:]
            raise UnsupportedError(": ".join([f"{title} stopped with status {child.returncode}", *last]))
        answer: Verification | SnugnetError = pickle.loads(exchange.read_bytes())
    if isinstance(answer, SnugnetError):
        raise answer
    return replace(answer, checked=f"in {title}, {answer.checked}")


def serve(exchange: str) -> None:
    """The child's side: replace the question in this file with the answer."""
    runtime, first, second, samples, tolerance, made_up = pickle.loads(Path(exchange).read_bytes())
    answer: Verification | SnugnetError
    try:
        answer = compare(
            first.graph, second.graph, _by_peer(runtime, first, second), samples, tolerance, made_up=made_up
        )
    except SnugnetError as error:
        answer = error
    Path(exchange).write_bytes(pickle.dumps(answer))


def _by_peer(runtime: str, first: Model, second: Model) -> Comparison:
    """The models as they are, and if the runtime takes that, with their shared inner tensors as outputs too."""
    plain = _opened(runtime, first, second, [])
    inner = [pair for pair in inner_pairs(first.graph, second.graph) if pair[0].shape is not None]
    try:
        tapped = _opened(runtime, first, second, inner)
    except SnugnetError:
        return plain
    return lambda inputs: [*plain(inputs), *tapped(inputs)]


def _with_outputs(model: Model, taps: list[Value]) -> Model:
    tapped = model.copy()
    copies = dict(zip(model.graph.values(), tapped.graph.values(), strict=True))
    tapped.graph.outputs += [copies[value] for value in taps]
    return tapped


def _opened(runtime: str, first: Model, second: Model, inner: list[Pair]) -> Comparison:
    pairs = [*zip(first.graph.outputs, second.graph.outputs, strict=True), *inner]
    run_first = open_peer(runtime, _with_outputs(first, [old for old, _ in inner]))
    run_second = open_peer(runtime, _with_outputs(second, [new for _, new in inner]))

    def run(inputs: Sequence[Array]) -> Iterable[tuple[Pair, Array, Array]]:
        wanted = run_first(inputs)
        try:
            return zip(pairs, wanted, run_second(inputs), strict=True)
        except SnugnetError as error:
            raise SecondFailed(f"only the first model runs: {error}") from None

    return run
