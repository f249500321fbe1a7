"""Composites that take more than a few lines. Each needs its inputs' sizes unless it says otherwise."""
