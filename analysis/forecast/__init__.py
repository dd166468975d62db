"""Forecasts of what a future survey can show, and of what it needs."""
