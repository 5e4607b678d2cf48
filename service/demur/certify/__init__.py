"""Tuning, calibration, assembling a bundle, and the guards against seen images."""
