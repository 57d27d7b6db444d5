"""What changed between releases of MXNet, and the rewrites that undo it."""
