"""When two tensors count as equal, and what a verification found."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from snugnet.ir import Array
from snugnet.ir.types import shape_text
from snugnet.wording import counted

TOLERANCE = 1e-4
_HALF_PRECISION_TOLERANCE = 4e-3


@dataclass(frozen=True)
class Difference:
    tensor: str
    detail: str
    trial: str = ""
    """The inputs on which it showed."""

    def __str__(self) -> str:
        return f"tensor {self.tensor!r} {self.detail}" + (f", on {self.trial}" if self.trial else "")


@dataclass(frozen=True)
class Verification:
    """True if the models agree. `checked` says what was compared, and `unchecked` what could not be."""

    checked: str
    difference: Difference | None = None
    tolerance: float = TOLERANCE
    unchecked: tuple[str, ...] = ()
    is_empty: bool = False
    """Whether there was something to check, and none of it could be."""

    @property
    def agrees(self) -> bool | None:
        """None where nothing could be checked."""
        return None if self.is_empty else self.difference is None

    @property
    def warnings(self) -> tuple[str, ...]:
        others = f" and {len(self.unchecked) - 1:,} more" if len(self.unchecked) > 1 else ""
        return tuple(f"{first}{others} could not be verified" for first in self.unchecked[:1])

    def __bool__(self) -> bool:
        return bool(self.agrees)

    def to_json(self) -> dict[str, Any]:
        found = {"checked": self.checked, "difference": self.difference and asdict(self.difference)}
        return {"agrees": self.agrees, **found, "tolerance": self.tolerance, "unchecked": list(self.unchecked)}

    def __str__(self) -> str:
        if self.difference is not None:
            return f"The models differ: {self.difference}."
        verdict = "Not verified" if self.is_empty else "Verified"
        return "\n".join([f"{verdict}: {self.checked}.", *(f"Not checked: {entry}." for entry in self.unchecked)])


def standard(tolerance: float, has_floats: bool) -> str:
    """What agreement meant, for a sentence."""
    return f"integers equal, floats within {tolerance:g}" if has_floats else "bit for bit"


def mismatch(want: Array, got: Array, tolerance: float) -> str | None:
    """How `got` differs from `want`, if it does.

    A float may be off by `tolerance` times the sum of its own size and the tensor's root mean square.
    """
    if (want.dtype, want.shape) != (got.dtype, got.shape):
        return f"is {want.dtype}{shape_text(want.shape)} in one and {got.dtype}{shape_text(got.shape)} in the other"
    if np.array_equal(want, got):
        return None
    with np.errstate(all="ignore"):
        first, second = want.astype(np.float64), got.astype(np.float64)
        wrong = want != got
        if want.dtype.kind == "f":
            if want.dtype.itemsize == 2 and tolerance:
                tolerance = max(tolerance, _HALF_PRECISION_TOLERANCE)
            typical = float(np.sqrt(np.mean(np.square(np.nan_to_num(first, posinf=0, neginf=0)))))
            wrong = ~np.isclose(second, first, rtol=tolerance, atol=tolerance * typical, equal_nan=True)
        if not wrong.any():
            return None
        gap = np.abs(first - second)[wrong].max()
    return f"differs in {np.count_nonzero(wrong):,} of {counted(want.size, 'value')}, by up to {gap:.4g}"
