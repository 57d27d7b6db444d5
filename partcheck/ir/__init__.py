"""Graphs and tensors in memory, and what is known about operators. No files and no MXNet."""
