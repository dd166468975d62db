"""xi+ and xi- as a user of pyccl computes them: the peer in speed, and the reference for accuracy."""

import numpy as np
import pyccl


def pyccl_xi(cosmology, survey, a_ia=0.0, densities=None, eta_ia=0.0, shifts=None, n_multipoles=300, n_redshifts=1000):
    """For a pyccl cosmology, whose power spectrum is kept between calls. Bins are averaged over by area."""
    steps = np.linspace(0, 1, 81)[1::2] if np.diff(survey.edges).any() else np.zeros(1)
    rings = survey.edges[:, :1] + np.diff(survey.edges) * steps
    tracers = []
    for place, each in enumerate(survey.bins):
        # pyccl would draw a spline through the samples, where the convention is straight lines.
        z = np.linspace(each.z[0], each.z[-1], n_redshifts)
        density = np.interp(z, each.z, each.density if densities is None else densities[place])
        if shifts is not None:
            z, density = (column[z + shifts[place] >= 0] for column in (z + shifts[place], density))
        alignment = (z, a_ia * ((1 + z) / 1.62) ** eta_ia) if a_ia else None
        tracers.append(pyccl.WeakLensingTracer(cosmology, dndz=(z, density), ia_bias=alignment))
    ell, xi = np.geomspace(1, 6e4, n_multipoles), np.empty(len(survey.angles))
    for first, second in np.unique(survey.pairs, axis=0):
        spectrum = pyccl.angular_cl(cosmology, tracers[first], tracers[second], ell)
        for is_minus, kind in ((False, "GG+"), (True, "GG-")):
            points = (survey.pairs == (first, second)).all(axis=1) & (survey.is_minus == is_minus)
            if points.any():
                degrees = rings[points] / 60
                found = pyccl.correlation(cosmology, ell=ell, C_ell=spectrum, theta=degrees.ravel(), type=kind)
                xi[points] = np.average(found.reshape(degrees.shape), weights=degrees, axis=1)
    return xi
