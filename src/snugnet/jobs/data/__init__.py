"""Inputs as users have them: images, arrays, folders of either, and label files."""

from snugnet.jobs.data.images import Normalisation, PerChannel
from snugnet.jobs.data.labels import Classes, read_labels
from snugnet.jobs.data.samples import Sample, Source, read_samples

__all__ = ["Classes", "Normalisation", "PerChannel", "Sample", "Source", "read_labels", "read_samples"]
