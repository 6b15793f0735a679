"""Likelihoods, priors, the model that joins them, and bases."""
