"""Models whose calls are too slow to fit with, and are therefore kept."""
