"""The batched generator and the decorator on top of it."""
