"""BAO and supernova distances."""
