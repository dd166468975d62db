import numpy as np

TIMES = np.linspace(0, 5, 20)


def predict(theta):
    """From points of shape (n, 2) to predictions of shape (n, 20)."""
    amplitude, rate = theta.T
    return amplitude[:, None] * np.exp(-rate[:, None] * TIMES)
