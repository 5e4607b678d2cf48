"""An image classifier that knows when to say no."""

import os

# ONNX Runtime reports usage to its maker unless this is set before its first import.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
