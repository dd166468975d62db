"""The one result type, and its tables."""
