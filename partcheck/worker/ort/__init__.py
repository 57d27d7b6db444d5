"""ONNX Runtime as users run it. MXNet need not be there."""
