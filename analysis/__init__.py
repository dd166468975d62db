"""Questions across many simulations and runs, answered from the store."""
