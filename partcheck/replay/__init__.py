"""Replays a graph node by node on another side's tensors, with whichever runtime's interpreter it is given."""
