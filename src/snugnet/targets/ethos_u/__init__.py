"""Arm's Ethos-U NPUs: their hardware, what a graph costs on them, and their compiler, Vela."""
