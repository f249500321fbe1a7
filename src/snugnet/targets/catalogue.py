"""The built-in targets, and finding a target by its name or its file."""

from __future__ import annotations

import os
from dataclasses import replace
from functools import cache
from importlib import resources
from pathlib import Path

from snugnet.errors import InputError
from snugnet.files import PathLike, read_text
from snugnet.targets.description import parse_target, suggestion
from snugnet.targets.ethos_u.hardware import ACCELERATORS
from snugnet.targets.target import Target

TargetLike = Target | PathLike
"""A target, a built-in one's name, or the path of a TOML file."""

CPU = Target("cpu", "No NPU: any runtime on any processor")
_NAMES = (CPU.name, *ACCELERATORS, "neutron-c")


def available() -> list[Target]:
    """The built-in targets."""
    return [_built_in(name) for name in _NAMES]


def find_target(target: TargetLike) -> Target:
    if isinstance(target, Target):
        return target
    if not isinstance(target, str | os.PathLike):
        raise InputError(f"a target is a name or the path of a TOML file, not {target!r}")
    path = Path(target)
    is_name = isinstance(target, str) and (_canonical(target) in _NAMES or not os.path.isfile(path))
    if is_name and path.suffix.lower() != ".toml":
        return _built_in(str(target))
    return parse_target(read_text(path), str(path), path.stem, _built_in)


def _canonical(name: str) -> str:
    return name.strip().lower().replace("_", "-")


@cache
def _built_in(given: str) -> Target:
    name = _canonical(given)
    if sizes := [each for each in _NAMES if each.startswith(f"{name}-")]:
        raise InputError(f"unknown target {given!r}; choose from {', '.join(sizes)}")
    if name not in _NAMES:
        raise InputError(f"unknown target {given!r}{suggestion(name, _NAMES)}")
    if name not in ACCELERATORS:
        return CPU if name == CPU.name else _packaged(name)
    family, _, macs = name.rpartition("-")
    shared = _packaged(family)
    return replace(shared, name=name, vela=name, description=f"{shared.description}, {macs} MACs a cycle")


@cache
def _packaged(stem: str) -> Target:
    text = resources.files("snugnet.targets").joinpath("data", f"{stem}.toml").read_text(encoding="utf-8")
    return parse_target(text, f"{stem}.toml", stem, _packaged)
