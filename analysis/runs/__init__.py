"""Stored runs as they are: lists, descriptions, settings and arrays."""
