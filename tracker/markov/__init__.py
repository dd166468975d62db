"""What the order of samples shows: their chains, their burn-in and their worth."""
