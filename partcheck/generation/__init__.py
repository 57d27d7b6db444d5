"""Makes graphs for the fuzzer."""
