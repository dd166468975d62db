"""Evidence, Bayes factors and significance, from stored fits or from numbers."""
