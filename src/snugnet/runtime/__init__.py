"""Running a model on this CPU."""

from snugnet.plan.image import TensorInfo
from snugnet.runtime.inspection import LayerTime, fallbacks
from snugnet.runtime.session import Session, Stats

__all__ = ["LayerTime", "Session", "Stats", "TensorInfo", "fallbacks"]
