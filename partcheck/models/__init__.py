"""A model made ready: opened, loaded on a build, and given data and weights."""
