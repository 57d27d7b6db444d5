"""The kinds of side. Each tells the engine how to run one kind of model, and the engine imports none of them."""
