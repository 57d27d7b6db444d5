"""What a check found, as plain data, and the rules for causes and verdicts."""
