"""Highest-density tails of many marginals of independent, weighted points, at under a millisecond each."""
