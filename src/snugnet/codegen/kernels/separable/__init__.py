"""A depthwise layer with the pointwise layers on either side, as one kernel for wide vectors."""
