"""The source of repro.py: the harness, followed by one of the other files. partcheck only ever reads them as text."""
