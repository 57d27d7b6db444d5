"""Puts a candidate through forward passes, and judges its values."""
