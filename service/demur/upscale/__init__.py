"""Super-resolution with uncertainty maps: running a model, measuring it, and its card."""
