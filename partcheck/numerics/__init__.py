"""All numeric policy: what rounding explains, and what counts as a change. numpy only."""
