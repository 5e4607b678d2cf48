"""Turns HTTP requests into calls to the core, and its answers and errors into replies."""
