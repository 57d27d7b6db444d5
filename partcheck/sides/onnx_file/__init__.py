"""An ONNX file as the candidate for an MXNet model."""
