"""Priors, likelihoods and engines: one posterior and its summary."""
