"""Encoders: graphs from pixels to named features, on which heads are fitted."""
