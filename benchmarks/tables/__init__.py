"""The error and the time of models with default settings, on real tables."""
