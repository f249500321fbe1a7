"""Running a model on this CPU."""

from snugnet.runtime.inspection import LayerTime, fallbacks
from snugnet.runtime.session import Session, Stats, TensorInfo

__all__ = ["LayerTime", "Session", "Stats", "TensorInfo", "fallbacks"]
