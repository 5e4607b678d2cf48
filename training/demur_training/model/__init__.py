"""The backbone and the layers that all methods share."""
