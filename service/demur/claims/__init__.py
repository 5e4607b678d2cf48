"""Checks a certified bound against labels: the table of outcomes, and the tests that read it."""
