"""Error curves, predictive medians and conformal intervals."""
