"""The processes of `demur serve`: one supervisor and its workers."""
