"""Posteriors of up to four parameters, by quadrature on sparse lattices. See docs/engine.md."""
