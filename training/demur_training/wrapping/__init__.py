"""Wraps a frozen torch model: CUPID is fitted here, and the rest by `demur.wrapping`."""
