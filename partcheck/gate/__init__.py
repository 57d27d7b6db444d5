"""Does everything in partcheck.toml still hold?"""
