"""Tries a candidate on values and sizes that the model does not reach."""
