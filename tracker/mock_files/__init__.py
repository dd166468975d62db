"""Mocks as files for the user's own pipeline: text, or copies of their data file."""
