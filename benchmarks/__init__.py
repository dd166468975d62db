"""Timings beside the best alternative, accuracy studies and fault campaigns."""
