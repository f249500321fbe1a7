"""One generator for each algorithm, over the instruction-set interface."""
