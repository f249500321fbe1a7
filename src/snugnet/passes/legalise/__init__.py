"""Exact rewrites into forms that an NPU takes, or runs faster. None is always a gain: `targets` chooses among them."""
