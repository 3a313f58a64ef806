"""The prediction table and the metrics, comparisons, slices and gate computed from it. Results are data, not text."""
