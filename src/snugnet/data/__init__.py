"""Inputs as users have them: images, arrays, folders of either, and label files."""

from snugnet.data.images import PerChannel, Preprocessing
from snugnet.data.labels import Classes, read_labels
from snugnet.data.samples import Sample, Source, read_samples

__all__ = ["Classes", "PerChannel", "Preprocessing", "Sample", "Source", "read_labels", "read_samples"]
