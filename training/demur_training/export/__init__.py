"""From a trained network to checked ONNX, int8 and TorchScript graphs."""
