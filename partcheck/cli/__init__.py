"""The command line: arguments only. Commands import the engine when they run, so that --help is quick."""
