"""Makes small valid ONNX models for `fuzz`: of any operator, and beside the patterns that backends fuse."""
