"""The user's whole analysis as an engine."""
