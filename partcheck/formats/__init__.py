"""Reads and writes files, without MXNet: symbols, arrays, checkpoints and recordings."""
