"""The frozen history of the store's schema."""
