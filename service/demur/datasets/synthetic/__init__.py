"""Synthetic shifts: spoilt pictures of known subjects, and foreign pictures."""
