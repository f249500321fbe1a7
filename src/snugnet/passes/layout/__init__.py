"""The order of a tensor's axes: moving, merging and removing transposes."""

from snugnet.passes.layout.rules import LAYOUT_RULES
from snugnet.passes.layout.sweep import to_channels_first, to_channels_last

__all__ = ["LAYOUT_RULES", "to_channels_first", "to_channels_last"]
