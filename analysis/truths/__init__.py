"""Calibration where the truth varies: maps, Neyman regions and tension."""
