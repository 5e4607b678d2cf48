"""The store of cases and labels. SQLAlchemy is slow to import, so this file imports nothing."""
