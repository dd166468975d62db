"""Measure and correct the coverage of Bayesian contours. The stub beside this file lists the API."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
