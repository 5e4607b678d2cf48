"""Every method alone, the baselines and the combined network, on one backbone and budget."""
