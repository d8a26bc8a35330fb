"""Loading a model, and the runners that take it through a step."""
