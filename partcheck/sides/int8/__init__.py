"""A quantised model as the candidate: how it is made, and how its integer kernels are judged."""
