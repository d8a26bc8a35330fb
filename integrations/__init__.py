"""Adapters for other engines, and the command line. Each imports its engine only when used."""
