"""Measuring a model's latency: as a whole, for each layer, and beside other runtimes."""

from __future__ import annotations

import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from snugnet.codegen.host import cpu_name
from snugnet.data import PerChannel, Preprocessing, Source, read_samples
from snugnet.errors import InputError, SnugnetError, UnsupportedError
from snugnet.ir import Array, Model
from snugnet.jobs.arguments import require_model
from snugnet.progress import track
from snugnet.runtime import LayerTime, Session
from snugnet.verification.peers import PEERS, Runner, open_peer
from snugnet.verification.trials import Trial

_ROUNDS = 5
_SLOW_SECONDS = 0.3
# Long enough for the last runtime's worker threads to stop spinning.
_SETTLING_SECONDS = 0.06


@dataclass(frozen=True)
class Benchmark:
    """Times are in seconds for one run, called from Python: the lowest median of several rounds."""

    seconds: float
    macs: int
    cpu: str
    isa: str
    threads: int
    arithmetic: str
    input_shapes: list[tuple[int, ...]]
    arena_bytes: int
    fallbacks: list[str]
    peers: dict[str, float]
    peers_left_out: dict[str, str]
    """Why each of the other runtimes for this format has no time."""
    layers: list[LayerTime]

    @property
    def speed_up(self) -> float | None:
        """Over the fastest peer."""
        return min(self.peers.values()) / self.seconds if self.peers else None

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "speed_up": self.speed_up}


def bench(
    model: Model,
    *,
    compare: bool = False,
    profile: bool = False,
    input: Source | None = None,
    mean: PerChannel = None,
    std: PerChannel = None,
    resize: int | None = None,
    crop: int | None = None,
    interpolation: str = "bilinear",
    sample_rate: int | None = None,
    threads: int = 1,
    arithmetic: str | None = None,
    seconds: float = 1.0,
) -> Benchmark:
    """Time the model for about `seconds`, on the first sample of `input` or on noise.

    `compare` also times the installed peers, in turns with snugnet. `profile` also times each layer. `mean` and
    the options after it prepare an image, as in `run`.
    """
    require_model(model, "bench")
    if not 0 < seconds < float("inf"):
        raise InputError(f"seconds must be a positive number, not {seconds}")
    preprocessing = Preprocessing(mean, std, resize, crop, interpolation, sample_rate).applied_to(input, "input")
    if input is None:
        inputs = list(map(Trial(seed=0, number=0).tensor, model.graph.inputs))
    else:
        inputs = next(read_samples(input, model.graph.inputs, preprocessing, keep_batches=True)).arrays
    with Session(model, threads=threads, arithmetic=arithmetic) as session:
        session.run(inputs)
        peers, left_out = open_peers(model, inputs, threads) if compare else ({}, {})
        # Every peer is called through a wrapper, so snugnet pays for one too.
        runners = {"snugnet": lambda arrays: session.run(arrays), **peers}
        times = time_in_turns(runners, inputs, seconds, threads)
        layers = session.profile(inputs, seconds) if profile else []
        return Benchmark(
            seconds=times.pop("snugnet"),
            macs=_macs(session, inputs),
            cpu=cpu_name(),
            isa=session.isa,
            threads=threads,
            arithmetic=session.arithmetic,
            input_shapes=[array.shape for array in inputs],
            arena_bytes=session.stats.arena_bytes,
            fallbacks=list(session.fallbacks),
            peers=times,
            peers_left_out=left_out,
            layers=layers,
        )


def _macs(session: Session, inputs: list[Array]) -> int:
    """At the inputs' sizes. 0 for a model whose sizes depend on its inputs' values."""
    try:
        return sum(layer.macs for layer in session.profile(inputs, seconds=0))
    except UnsupportedError:
        return 0


def open_peers(model: Model, inputs: Sequence[Array], threads: int) -> tuple[dict[str, Runner], dict[str, str]]:
    runners, left_out = {}, {}
    for name, peer in PEERS.items():
        if peer.tuned and model.format in peer.formats:
            try:
                runner = open_peer(name, model, threads=threads, exact=False)
                runner(inputs)
                runners[name] = runner
            except SnugnetError as error:
                left_out[name] = str(error)
    return runners, left_out


def time_in_turns(
    runners: Mapping[str, Runner], inputs: Sequence[Array], seconds: float, threads: int
) -> dict[str, float]:
    """Taking turns lets all feel the same changes in clock speed and load."""
    best = dict.fromkeys(runners, float("inf"))
    for name in track(list(runners) * _ROUNDS, "Timing"):
        time.sleep(_SETTLING_SECONDS if threads > 1 and len(runners) > 1 else 0)
        best[name] = min(best[name], _median_seconds(runners[name], inputs, seconds / _ROUNDS))
    return best


def _median_seconds(run: Runner, inputs: Sequence[Array], seconds: float) -> float:
    clock = time.perf_counter
    times: list[float] = []
    deadline = clock() + seconds
    # The first run of a turn finds the caches cold. Three outvote it, and in a very slow model it does not matter.
    while clock() < deadline or (len(times) < 3 and sum(times) < _SLOW_SECONDS):
        start = clock()
        run(inputs)
        times.append(clock() - start)
    return statistics.median(times)
