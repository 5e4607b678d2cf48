"""Models, decoding, batching and limits. Nothing here knows of HTTP."""
