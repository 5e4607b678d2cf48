"""The sign-off report: one printable HTML file that needs nothing else."""
