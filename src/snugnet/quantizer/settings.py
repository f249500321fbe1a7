"""What the user asks of the quantiser."""

from __future__ import annotations

import math
from dataclasses import dataclass

from snugnet.data import Preprocessing
from snugnet.errors import InputError
from snugnet.quantizer.ranges import METHODS

PRECISIONS = ("int8", "int16", "mixed")


@dataclass(frozen=True)
class Settings:
    """See `snugnet.quantize`."""

    preprocessing: Preprocessing
    ranges: str
    percentile: float
    keep_float: tuple[str, ...]
    precision: str = "int8"
    weight_bits: int = 8
    min_snr: float | None = None
    quantized_io: bool = False
    wide_products: bool = True
    """Whether the target multiplies two computed tensors of 16 bits."""

    def __post_init__(self) -> None:
        if self.ranges not in ("auto", *METHODS):
            raise InputError(f"ranges must be one of auto, {', '.join(METHODS)}, not {self.ranges!r}")
        if not isinstance(self.percentile, int | float) or not 50 < self.percentile <= 100:
            raise InputError(f"percentile must be above 50 and at most 100, not {self.percentile!r}")
        if self.precision not in PRECISIONS:
            raise InputError(f"precision must be one of {', '.join(PRECISIONS)}, not {self.precision!r}")
        if self.weight_bits not in (4, 8):
            raise InputError(f"weight_bits must be 4 or 8, not {self.weight_bits!r}")
        if (self.weight_bits, self.precision) == (4, "int16"):
            raise InputError(
                "4-bit weights need 8-bit activations: TFLite Micro has no kernels for them beside 16 bits"
            )
        if self.min_snr is not None and not (isinstance(self.min_snr, int | float) and math.isfinite(self.min_snr)):
            raise InputError(f"min_snr must be a number of decibels, not {self.min_snr!r}")
