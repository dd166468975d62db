"""A copy of the store's results in MLflow, for its user interface. The store is the record."""
