"""Physics: parameters in, predictions out."""
