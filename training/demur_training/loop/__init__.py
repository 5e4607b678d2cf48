"""Running the epochs, in one process or several."""
