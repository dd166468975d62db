"""What changes a store: running, ingesting, repeating, mirroring and upkeep."""
