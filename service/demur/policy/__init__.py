"""Scores to decisions, and the statistics that certify them. No I/O."""
