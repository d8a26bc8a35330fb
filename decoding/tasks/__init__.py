"""What is built on a generator: the decorator, and bulk jobs."""
