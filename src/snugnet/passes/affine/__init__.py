"""Quantised multiplies and adds by a constant for each channel, which is what a converter leaves of a batch norm."""

from snugnet.passes.affine.exact import fold_batch_norm

__all__ = ["fold_batch_norm"]
