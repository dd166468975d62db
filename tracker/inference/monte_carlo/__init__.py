"""The engine for more parameters than a lattice can hold."""
