"""MXNet as users run it: loading, partitioning, binding and passes."""
