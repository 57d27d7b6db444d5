"""Holds the backend that kernel_mutation.py mutates, and the stages of that benchmark."""
