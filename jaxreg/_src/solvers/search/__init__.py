"""Minimising a function of the logarithms of hyperparameters."""
