"""Finds or installs an MXNet build, and starts, talks to, times out and ends its workers."""
