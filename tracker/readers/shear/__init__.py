"""Cosmic shear releases: one module for each format, and one result type."""
