"""Bulk jobs: results as they finish, and an output file that a killed run picks up from."""
