"""When masks are made: the pool, buffers, the hand-over to a device, and applying a mask."""
