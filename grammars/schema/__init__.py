"""JSON Schema: read, normalize by JSON type, lower to the IR."""
