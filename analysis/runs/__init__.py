"""Stored runs as they are: one typed view, lists, settings and arrays."""
