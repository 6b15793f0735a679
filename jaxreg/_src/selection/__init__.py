"""Choosing among models: sweeps, cross-validation and tuning."""
