"""Trains, exports and certifies demur models. Needs the `train` extra."""
