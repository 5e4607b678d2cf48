"""Measurements behind the figures in docs/. Run each from the root of a checkout."""
