"""An ONNX file as the candidate."""
