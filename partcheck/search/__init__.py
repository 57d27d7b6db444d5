"""Loops around the engine."""
