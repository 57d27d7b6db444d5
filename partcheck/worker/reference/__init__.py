"""The original graph, run one operator at a time, and the judging of tensors against it."""
