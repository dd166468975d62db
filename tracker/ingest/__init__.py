"""Runs from posteriors that were computed elsewhere."""
