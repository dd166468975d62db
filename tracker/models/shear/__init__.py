"""Tomographic cosmic shear: xi+ and xi-, emulated from pyccl's power spectra."""
