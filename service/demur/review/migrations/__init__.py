"""Alembic revisions, one a file. A released one never changes."""
