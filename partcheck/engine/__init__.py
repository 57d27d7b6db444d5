"""Holds candidates against a reference, whatever their kind. driver.py says how."""
