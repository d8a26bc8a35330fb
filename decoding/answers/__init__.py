"""From attempts at an answer to its result. Each way of getting one is a procedure: see `procedures`."""
