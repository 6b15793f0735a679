"""Leave-one-out residuals of ridge regression, from a single fit."""
