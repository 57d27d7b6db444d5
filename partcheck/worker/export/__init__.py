"""MXNet's ONNX exporter, and the cures for what it gets wrong."""
