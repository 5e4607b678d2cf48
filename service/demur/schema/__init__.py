"""The documents that demur reads and writes, and its errors."""
