"""How often regions hold the truth, and the regions that do."""
