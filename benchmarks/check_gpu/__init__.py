"""`make check-gpu`: train and serve on this machine's GPU, and compare it with the CPU."""
