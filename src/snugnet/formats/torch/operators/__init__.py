"""A converter for each PyTorch operator. Its parameters are those of the operator's schema, in order."""

from snugnet.formats.torch.operators import arithmetic, movement, normalisation, quantised, recurrent, windows

__all__ = ["arithmetic", "movement", "normalisation", "quantised", "recurrent", "windows"]
