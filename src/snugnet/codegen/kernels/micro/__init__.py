"""Kernels for microcontrollers, which have few registers, no cache to speak of, and their weights in slow flash.

They know their tensors' widths, run on one thread, and can do any band of an output's rows.
"""
