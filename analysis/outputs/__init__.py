"""Choosing figures and tables, and writing them as files."""
