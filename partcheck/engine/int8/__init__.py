"""A quantised candidate: how it is made, and what is checked of it besides the usual."""
