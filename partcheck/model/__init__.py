"""Graphs, tensors and the files that hold them. Nothing here needs MXNet."""
