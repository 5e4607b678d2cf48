"""Where a classifier looked, found by showing it covered copies of the image."""
