"""Speed beside other serving frameworks, and in process."""
