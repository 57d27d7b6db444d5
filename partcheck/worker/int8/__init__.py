"""Quantises a model, and holds each of its integer kernels to the original's operators."""
