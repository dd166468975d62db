"""Measure and correct the coverage of Bayesian contours."""
