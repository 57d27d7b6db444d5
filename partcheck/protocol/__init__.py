"""What the host and its workers say to each other. Both ends import this, so it needs no MXNet."""
