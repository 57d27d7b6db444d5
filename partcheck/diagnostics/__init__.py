"""Facts in, findings out. Each check is a plain function."""
