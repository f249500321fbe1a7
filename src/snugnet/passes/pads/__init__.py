"""Moving padding between Pad operators and the convolutions and pools that read them."""

from __future__ import annotations

from typing import Any

from snugnet.passes.engine import Rule
from snugnet.passes.pads.computed import fold_pad_of_zero_point
from snugnet.passes.pads.dialect import Dialect
from snugnet.passes.pads.dilation import dilation_rule
from snugnet.passes.pads.fold import fold_rule
from snugnet.passes.pads.unfold import unfold_dilation, unfold_padding

__all__ = ["PAD_RULES", "Dialect", "pad_rules", "unfold_dilation", "unfold_padding"]


def pad_rules(dialect: Dialect) -> list[Rule[Any]]:
    """The rules that remove pads, as far as `dialect` can say the result."""
    return [fold_rule(dialect), dilation_rule(dialect), fold_pad_of_zero_point]


PAD_RULES = pad_rules(Dialect())
"""For a graph that is run, and so has no format's limits."""
