"""The frozen values that pass between the engines, the store and the analysis."""
