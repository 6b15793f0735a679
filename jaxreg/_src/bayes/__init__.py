"""Posteriors, the evidence and summaries."""
