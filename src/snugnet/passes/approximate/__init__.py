"""Rewrites that change numbers. They apply only when asked for, and the difference is then measured."""
