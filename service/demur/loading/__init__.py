"""Opens a bundle of either task: for the jobs, the server and `demur.load`."""
