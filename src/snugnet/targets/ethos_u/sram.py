"""Searching Vela's options for the fewest cycles within some SRAM."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from snugnet.progress import track
from snugnet.targets.ethos_u.vela import Build, VelaFailed, VelaSettings, run_vela

_SHARES = (1, 0.98, 0.95, 0.9, 0.85, 0.75, 0.6)
"""Of the limit. Vela takes its aim as a hint: it may need more, and a lower one may give fewer cycles."""
_NEGLIGIBLE = 0.001
_GREATEST_AIM = (1 << 32) - 1


def search(content: bytes, settings: VelaSettings, sram_bytes: int) -> list[Build]:
    """Builds to choose among. The first has Vela's own choice. The search ends once one that fits is as fast."""
    builds = [default := run_vela(content, settings)]
    aims = [replace(settings, arena_bytes=min(int(sram_bytes * share), _GREATEST_AIM)) for share in _SHARES]
    for trial in track([replace(settings, for_size=True), *aims], "Fitting the SRAM"):
        with suppress(VelaFailed):
            builds.append(run_vela(content, trial))
        best = fastest_within(builds, sram_bytes)
        if best and trial.arena_bytes and best.figures.cycles <= (1 + _NEGLIGIBLE) * default.figures.cycles:
            break
    return builds


def fastest_within(builds: Iterable[Build], sram_bytes: int) -> Build | None:
    fitting = (build for build in builds if build.figures.sram_bytes <= sram_bytes)
    return min(fitting, key=lambda build: (build.figures.cycles, build.figures.sram_bytes), default=None)


def frontier(builds: Iterable[Build]) -> list[Build]:
    """Those that no other beats in both SRAM and cycles, from the smallest up."""
    kept: list[Build] = []
    for build in sorted(builds, key=lambda build: (build.figures.sram_bytes, build.figures.cycles)):
        if not kept or build.figures.cycles < kept[-1].figures.cycles:
            kept.append(build)
    return kept
