"""Checks of the arguments that several jobs take."""

from __future__ import annotations

from typing import cast, get_args

from snugnet.errors import InputError
from snugnet.ir import Model
from snugnet.passes.pads.dialect import Preference


def require_model(model: object, job: str) -> None:
    if not isinstance(model, Model):
        raise InputError(f"{job} takes a snugnet.Model, not {type(model).__name__}; read a file with snugnet.load")


def preference(prefer: str) -> Preference:
    if prefer not in get_args(Preference):
        raise InputError(f"prefer must be 'speed' or 'memory', not {prefer!r}")
    return cast(Preference, prefer)
