"""The stored model: an immutable folder, written atomically and checked when read."""
