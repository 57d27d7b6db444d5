"""Reference + candidate -> Report."""
