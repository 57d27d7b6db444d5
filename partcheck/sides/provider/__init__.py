"""An ONNX model on ONNX Runtime, with its own optimisations or with an execution provider."""
