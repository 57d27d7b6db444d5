"""Options in, report out. Options go no further down than this."""
