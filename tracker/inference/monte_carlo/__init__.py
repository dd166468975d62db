"""The engine for more parameters than a lattice can hold."""

from covertrack.tracker.inference.monte_carlo.engine import SamplerEngine

__all__ = ["SamplerEngine"]
