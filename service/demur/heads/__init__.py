"""Heads that are fitted in NumPy on frozen features, for trained and wrapped models alike."""
