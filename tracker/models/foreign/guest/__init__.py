"""What runs in the pipeline's own interpreter. It imports nothing else of ours, and needs only Python 3.9 and NumPy."""
