"""Error metrics, ranking metrics and confidence intervals on plain arrays."""
