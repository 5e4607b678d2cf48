"""Tuning, calibration, metrics and reports. No torch."""
