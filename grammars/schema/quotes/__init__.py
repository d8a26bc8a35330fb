"""Quoted values: the strings, numbers and dates of an answer come from a source text."""
